#ifndef MUSTER_COMM_NCCL_HANDLE_H_
#define MUSTER_COMM_NCCL_HANDLE_H_
#ifdef USE_NCCL

#include <memory>
#include <mutex>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/nccl/library.h"
#include "wire/clock.h"

namespace muster::internal {

// A non-blocking ncclComm_t, on which NCCL allows one thread at a time.
// Thread-safe. End it with Destroy or Abort, after which both do nothing.
class Handle {
 public:
  using Stop = absl::FunctionRef<bool()>;

  explicit Handle(const Gpu& gpu) : gpu_(gpu) {}

  // Hold the lock to use raw(), which is null once the handle has ended, and
  // only for calls that do not block.
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }
  ncclComm_t& raw() { return raw_; }

  // ncclSuccess, ncclInProgress, or the first error that NCCL ever reported.
  absl::StatusOr<ncclResult_t> State(std::string_view what);

  // Blocks until the last call is no longer in progress. DeadlineExceeded at
  // `deadline`, and Cancelled as soon as `stop` returns true.
  absl::Status Settle(std::string_view what, Instant deadline, Stop stop);

  // Flushes and frees the communicator, and blocks as Settle. After an error,
  // only Abort is left.
  absl::Status Destroy(absl::Duration timeout, Stop stop);

  // Blocks, perhaps for ever.
  void Abort();

 private:
  ncclComm_t Take();

  const Gpu gpu_;
  std::mutex mutex_;
  ncclComm_t raw_ = nullptr;
  absl::Status error_;
  bool finalized_ = false;
};

// One turn of a polling loop that began at `since`. It spins at first, and then
// sleeps for a small share of the time so far.
void Pause(Instant since);

// While the result lives, exit() waits for up to three seconds before it lets
// CUDA shut down under a thread that is still in NCCL. Thread-safe.
std::shared_ptr<void> DelayExit();

}  // namespace muster::internal

#endif  // USE_NCCL
#endif  // MUSTER_COMM_NCCL_HANDLE_H_
