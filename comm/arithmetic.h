// Reductions on host memory, for every type. Thread-safe.
#ifndef MUSTER_COMM_ARITHMETIC_H_
#define MUSTER_COMM_ARITHMETIC_H_

#include <cstddef>

#include "muster/buffer.h"

namespace muster::internal {

// As Primitive::combine. kAverage combines as a sum.
using Combine = void (*)(void* out, const void* a, const void* b, size_t count);
Combine CombineFor(DataType type, ReduceOp op);

// The exact mean, towards zero, of `ranks` parts of `count` integers each.
void AverageIntegers(void* out, const void* parts, size_t count, DataType type,
                     int ranks);

void Divide(void* data, size_t count, DataType type, int divisor);

}  // namespace muster::internal

#endif  // MUSTER_COMM_ARITHMETIC_H_
