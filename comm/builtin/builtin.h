#ifndef MUSTER_COMM_BUILTIN_BUILTIN_H_
#define MUSTER_COMM_BUILTIN_BUILTIN_H_

#include <memory>

#include "muster/backend.h"

namespace muster::internal {

// A backend whose data travels through the coordinator.
std::unique_ptr<Backend> NewBuiltinBackend();

}  // namespace muster::internal

#endif  // MUSTER_COMM_BUILTIN_BUILTIN_H_
