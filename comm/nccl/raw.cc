#ifdef USE_NCCL
#include <memory>
#include <mutex>
#include <thread>

#include "comm/nccl/bootstrap.h"
#include "muster/interrupt.h"
#include "muster/nccl.h"
#include "wire/condition.h"
#include "wire/error.h"

namespace muster {
namespace {

// A blocking init cannot be interrupted, so it gets a thread that can be left
// behind. Whichever of the two comes first decides the outcome.
class Attempt final : public internal::Observer {
 public:
  bool Decide(const absl::StatusOr<ncclComm_t>& outcome) {
    const std::scoped_lock lock(mutex_);
    if (decided_) return false;
    decided_ = true;
    outcome_ = outcome;
    changed_.NotifyAll();
    return true;
  }

  absl::StatusOr<ncclComm_t> Await(absl::Duration timeout,
                                   const absl::Status& late) {
    const Instant deadline = MonotonicNow() + timeout;
    if (!Interruptible::Await(timeout, [this](absl::Duration most) {
          std::unique_lock lock(mutex_);
          return changed_.WaitUntil(lock, MonotonicNow() + most,
                                    [this] { return decided_; });
        })) {
      Decide(MonotonicNow() < deadline
                 ? absl::CancelledError("init was interrupted")
                 : late);
    }
    const std::scoped_lock lock(mutex_);
    return outcome_;
  }

  void OnEnd(const absl::Status& cause) override { Decide(cause); }
  void OnNotice(const v1::Notice&) override {}
  v1::Mark Mark() override { return {}; }

 private:
  std::mutex mutex_;
  Condition changed_;
  bool decided_ = false;
  absl::StatusOr<ncclComm_t> outcome_;
};

}  // namespace

absl::StatusOr<ncclComm*> CreateNcclComm(const Group& group, int device,
                                         Timeout timeout) {
  MUSTER_ASSIGN_OR_RETURN(
      const internal::Setup setup,
      internal::Agree(group, "raw NCCL", {.timeout = timeout, .check = false}));
  MUSTER_ASSIGN_OR_RETURN(internal::Bootstrap bootstrap,
                          Prepare(setup, {device}, /*blocking=*/true));
  const auto attempt = std::make_shared<Attempt>();
  setup.group.state().Observe(attempt);
  std::thread([attempt, bootstrap]() mutable {
    const internal::Library& lib = *bootstrap.gpus[0].lib;
    const internal::OnGpu current(bootstrap.gpus[0]);
    ncclComm_t comm = nullptr;
    const absl::Status status =
        lib.Check(bootstrap.Init(0, true, &comm), "init");
    if (!status.ok()) {
      attempt->Decide(wire::Annotate("", status, bootstrap.network));
    } else if (!attempt->Decide(comm)) {
      lib.ncclCommAbort(comm);  // Nobody has been given it.
    }
  }).detach();
  absl::StatusOr<ncclComm_t> comm = attempt->Await(
      setup.timeout,
      absl::DeadlineExceededError("NCCL's init timed out" + bootstrap.network));
  if (comm.ok()) return comm;
  setup.group.state().Fail(comm.status(), absl::Seconds(1)).Get().IgnoreError();
  const absl::Status cause = setup.group.status();
  return cause.ok() ? comm.status() : cause;
}

}  // namespace muster
#endif  // USE_NCCL
