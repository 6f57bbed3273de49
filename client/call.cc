#include "client/call.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "muster/errors.h"
#include "muster/interrupt.h"

namespace muster {

std::vector<int> MissingRanks(const absl::Status& status) {
  return wire::MissingFrom(status);
}

namespace internal {
namespace {

thread_local Corked* innermost = nullptr;

// std::atomic's own wait has no deadline.
int64_t Futex(std::atomic<int>& word, int operation, int value,
              const timespec* deadline = nullptr) {
  return syscall(SYS_futex, &word, operation, value, deadline, nullptr,
                 FUTEX_BITSET_MATCH_ANY);
}

}  // namespace

void Call::Finish() {
  std::vector<std::function<void()>> callbacks;
  {
    const std::scoped_lock lock(mutex_);
    done_ = 1;
    callbacks.swap(callbacks_);
    if (helper_ != nullptr) std::exchange(helper_, nullptr)->Nudge();
  }
  if (awaited_) Futex(done_, FUTEX_WAKE_PRIVATE, INT_MAX);
  for (auto& callback : callbacks) {
    member_->callbacks().Post(std::move(callback));
  }
}

bool WaitFor(Call& call, absl::Duration timeout) {
  if (call.done_ != 0 || !call.member_->connection().CheckProcess().ok()) {
    return true;
  }
  Corked::Release();
  if (timeout <= absl::ZeroDuration()) return call.done_ != 0;
  const Instant until = timeout == kNever ? kNever : MonotonicNow() + timeout;
  if (const auto helper = call.member_->connection().helper()) {
    std::unique_lock lock(call.mutex_);
    if (call.done_ != 0) return true;
    call.helper_ = helper;
    lock.unlock();
    helper->HelpUntil(call.done_, until);
    if (call.done_ != 0) return true;
  }
  const timespec deadline = absl::ToTimespec(until);
  call.awaited_ = true;
  while (call.done_ == 0) {
    if (Futex(call.done_, FUTEX_WAIT_BITSET_PRIVATE, 0,
              timeout == kNever ? nullptr : &deadline) != 0 &&
        errno == ETIMEDOUT) {
      return false;
    }
  }
  return true;
}

absl::Status Wait(Call& call) {
  while (!Interruptible::Await(
      kNever, [&](absl::Duration most) { return WaitFor(call, most); })) {
    Cancel(call);
  }
  return call.done_ != 0 ? absl::OkStatus()
                         : call.member_->connection().CheckProcess();
}

bool IsDone(Call& call) { return call.done_ != 0; }

void Cancel(Call& call) {
  Connection& connection = call.member_->connection();
  if (call.done_ == 0 && connection.CheckProcess().ok()) {
    connection.Cancel(call.number_);
  }
}

void OnDone(Call& call, std::function<void()> callback) {
  if (!call.member_->connection().CheckProcess().ok()) return;
  const std::scoped_lock lock(call.mutex_);
  if (call.done_ != 0) {
    call.member_->callbacks().Post(std::move(callback));
  } else {
    call.callbacks_.push_back(std::move(callback));
  }
}

Corked::Corked(Connection& connection)
    : connection_(connection), outer_(std::exchange(innermost, this)) {
  connection_.Cork(true);
}

Corked::~Corked() {
  innermost = outer_;
  for (const Corked* corked = outer_; corked; corked = corked->outer_) {
    if (&corked->connection_ == &connection_) return;
  }
  connection_.Cork(false);
}

void Corked::Release() {
  for (const Corked* corked = innermost; corked; corked = corked->outer_) {
    corked->connection_.Cork(false);
    corked->connection_.Cork(true);
  }
}

}  // namespace internal
}  // namespace muster
