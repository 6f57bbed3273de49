#include "client/call.h"

#include "muster/errors.h"

namespace muster {

std::vector<int> MissingRanks(const absl::Status& status) {
  return wire::MissingFrom(status);
}

namespace internal {
namespace {

thread_local Corked* innermost = nullptr;

}  // namespace

void Call::Finish() {
  std::vector<std::function<void()>> callbacks;
  {
    const std::scoped_lock lock(mutex_);
    done_ = 1;
    callbacks.swap(callbacks_);
  }
  done_.notify_all();
  for (auto& callback : callbacks) {
    member_->callbacks().Post(std::move(callback));
  }
}

absl::Status Wait(Call& call) {
  if (call.done_ != 0) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(call.member_->connection().CheckProcess());
  Corked::Release();
  call.done_.wait(0);
  return absl::OkStatus();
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
