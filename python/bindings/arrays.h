// Arrays and tensors as muster's buffers, without a copy.
#ifndef MUSTER_PYTHON_BINDINGS_ARRAYS_H_
#define MUSTER_PYTHON_BINDINGS_ARRAYS_H_

#include <optional>
#include <vector>

#include "muster/buffer.h"
#include "muster/work.h"
#include "python/bindings/casters.h"

namespace muster::python {

// Collects the arrays of one operation. It needs the GIL, and throws
// InvalidArgument for what cannot be used.
class Arrays {
 public:
  // With `numbers`, types that cannot be reduced are refused.
  explicit Arrays(bool numbers) : numbers_(numbers) {}

  // The buffer keeps the array alive. None is a buffer with no elements.
  Buffer Take(nb::handle array);
  std::vector<Buffer> TakeAll(
      const std::optional<std::vector<nb::handle>>& arrays);

  // `stated` or, for arrays on a GPU, their framework's current stream.
  Stream stream(std::optional<uintptr_t> stated) const;

 private:
  const bool numbers_;
  nb::handle on_gpu_;
  int device_ = kHost;
};

}  // namespace muster::python

#endif  // MUSTER_PYTHON_BINDINGS_ARRAYS_H_
