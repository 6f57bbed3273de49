#ifdef USE_NCCL
#include "comm/nccl/handle.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "wire/error.h"

namespace muster::internal {

absl::StatusOr<ncclResult_t> Handle::State(std::string_view what) {
  const std::scoped_lock lock(mutex_);
  const Library& lib = *gpu_.lib;
  ncclResult_t state = ncclSuccess;
  if (raw_ != nullptr && error_.ok()) {
    error_ = lib.Check(lib.ncclCommGetAsyncError(raw_, &state), what);
    error_.Update(lib.Check(state, what));
  }
  MUSTER_RETURN_IF_ERROR(error_);
  return state;
}

absl::Status Handle::Settle(std::string_view what, Instant deadline,
                            Stop stop) {
  for (const Instant start = MonotonicNow(); !stop(); Pause(start)) {
    MUSTER_ASSIGN_OR_RETURN(const ncclResult_t state, State(what));
    if (state == ncclSuccess) return absl::OkStatus();
    if (MonotonicNow() > deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat(what, " timed out in NCCL"));
    }
  }
  return absl::CancelledError(absl::StrCat(what, " was stopped"));
}

absl::Status Handle::Destroy(absl::Duration timeout, Stop stop) {
  const Library& lib = *gpu_.lib;
  const OnGpu current(gpu_);
  {
    const std::scoped_lock lock(mutex_);
    if (raw_ == nullptr) return absl::OkStatus();
    if (!std::exchange(finalized_, true)) {
      error_.Update(lib.Check(lib.ncclCommFinalize(raw_), "finalizing"));
    }
  }
  MUSTER_RETURN_IF_ERROR(Settle("finalizing", MonotonicNow() + timeout, stop));
  if (ncclComm_t raw = Take()) lib.ncclCommDestroy(raw);
  return absl::OkStatus();
}

void Handle::Abort() {
  const OnGpu current(gpu_);
  if (ncclComm_t raw = Take()) gpu_.lib->ncclCommAbort(raw);
}

ncclComm_t Handle::Take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(raw_, nullptr);
}

void Pause(Instant since) {
  const absl::Duration waited = MonotonicNow() - since;
  if (waited < absl::Milliseconds(1)) {
    std::this_thread::yield();
  } else {
    absl::SleepFor(std::min(waited / 32, absl::Milliseconds(1)));
  }
}

std::shared_ptr<void> DelayExit() {
  static std::atomic<int> delays = 0;
  static const pid_t kProcess = getpid();
  // Handlers run last first, and CUDA has registered its own by now.
  [[maybe_unused]] static const int kRegistered = std::atexit([] {
    const Instant start = MonotonicNow();
    while (getpid() == kProcess && delays > 0 &&
           MonotonicNow() < start + absl::Seconds(3)) {
      Pause(start);
    }
  });
  ++delays;
  return {&delays, [](void*) { --delays; }};
}

}  // namespace muster::internal
#endif  // USE_NCCL
