#ifndef MUSTER_WORK_H_
#define MUSTER_WORK_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "muster/future.h"

struct CUstream_st;

namespace muster {

// A cudaStream_t. Null is the default stream. CPU backends ignore it.
using Stream = CUstream_st*;

namespace internal {
class Comm;
struct Task;
}  // namespace internal

// An operation that is under way. It borrows its buffers until it has ended:
// changing or freeing one before then is an error. Thread-safe.
//
// On a CPU backend the destructor waits for the end, unless every buffer has an
// owner, so a dropped Work never touches freed memory. On a GPU it does not
// wait: the operation is on the caller's stream, and CUDA's rules apply.
class [[nodiscard]] Work {
 public:
  Work(std::shared_ptr<internal::Comm> comm,
       std::shared_ptr<internal::Task> task)
      : comm_(std::move(comm)), task_(std::move(task)) {}
  Work(Work&& other) noexcept = default;
  Work& operator=(Work&& other) noexcept;
  ~Work();

  // Whether it has ended, well or not. Does not block.
  bool Poll() const;

  // Blocks until it has ended. After an error its outputs are unspecified. If
  // `timeout` or the communicator's passes first, the communicator fails on all
  // ranks with DeadlineExceeded.
  absl::Status Wait(Timeout timeout = {}) const;

  // Makes what is later put on `stream` run after the operation, and does not
  // block. That is no proof of success. On a CPU backend this is Wait().
  absl::Status OrderBefore(Stream stream) const;

 private:
  std::shared_ptr<internal::Comm> comm_;
  std::shared_ptr<internal::Task> task_;
};

}  // namespace muster

#endif  // MUSTER_WORK_H_
