#include "client/group_state.h"

#include <algorithm>

#include "wire/text.h"

namespace muster::internal {

GroupState::~GroupState() {
  if (!member_->connection().CheckProcess().ok()) return;
  member_->RemoveGroup(generation_, id());
  if (id() != wire::kWorld) std::call_once(released_, [this] { Release(); });
}

void GroupState::Release() {
  v1::Request request;
  request.set_generation(generation_);
  request.mutable_release()->set_group(id());
  AddMarks(*request.mutable_release()->mutable_marks());
  member_->connection().Submit(std::move(request), kNever, [](v1::Result&) {});
}

absl::Status GroupState::status() {
  MUSTER_RETURN_IF_ERROR(member_->connection().CheckProcess());
  const std::scoped_lock lock(mutex_);
  return ended_;
}

v1::Request GroupState::Number(v1::Arrive arrive) {
  arrive.set_group(id());
  // The others must hear that this member cannot take part, and why.
  if (absl::Status error = wire::CheckArrival(arrive, rank(), size());
      !error.ok()) {
    arrive.clear_values();
    arrive.set_label(wire::Printable(arrive.label(), wire::kKiB));
    *arrive.mutable_refusal() = wire::ToProto(error);
  }
  std::vector<uint32_t> scope(arrive.ranks().begin(), arrive.ranks().end());
  std::ranges::sort(scope);
  if (member_->connection().CheckProcess().ok()) {
    const std::scoped_lock lock(mutex_);
    arrive.set_index(rounds_[scope]++);
  }
  v1::Request request;
  *request.mutable_arrive() = std::move(arrive);
  return request;
}

Future<absl::Status> GroupState::Fail(const absl::Status& error,
                                      Timeout timeout) {
  v1::Request request;
  if (member_->connection().CheckProcess().ok()) member_->SendProgress();
  request.mutable_fail()->set_group(id());
  *request.mutable_fail()->mutable_error() = wire::ToProto(error);
  return Send<absl::Status>(std::move(request), timeout, absl::OkStatus(),
                            TakeNothing);
}

void GroupState::Observe(const std::shared_ptr<Observer>& observer) {
  std::unique_lock lock(mutex_);
  observers_.push_back(observer);
  const absl::Status cause = ended_;
  lock.unlock();
  if (!cause.ok()) observer->OnEnd(cause);
}

void GroupState::Retire(Observer* observer) {
  v1::Mark mark = observer->Mark();
  std::unique_lock lock(mutex_);
  retired_.push_back(std::move(mark));
  std::erase_if(observers_, [observer](const auto& weak) {
    return weak.expired() || weak.lock().get() == observer;
  });
  if (!observers_.empty()) return;
  lock.unlock();
  std::call_once(released_, [this] { Release(); });
}

void GroupState::OnFailure(std::function<void(const absl::Status&)> callback) {
  if (!member_->connection().CheckProcess().ok()) return;
  const std::scoped_lock lock(mutex_);
  if (failed_) {
    member_->callbacks().Post(std::bind_front(std::move(callback), ended_));
  } else if (ended_.ok()) {
    callbacks_.push_back(std::move(callback));
  }
}

void GroupState::End(const absl::Status& cause, bool is_failure) {
  std::vector<std::function<void(const absl::Status&)>> callbacks;
  std::vector<std::weak_ptr<Observer>> observers;
  {
    const std::scoped_lock lock(mutex_);
    if (!ended_.ok()) return;
    ended_ = cause;
    failed_ = is_failure;
    callbacks.swap(callbacks_);
    observers = observers_;
  }
  for (const auto& weak : observers) {
    if (auto observer = weak.lock()) observer->OnEnd(cause);
  }
  if (!is_failure) return;
  for (auto& callback : callbacks) {
    member_->callbacks().Post(std::bind_front(std::move(callback), cause));
  }
}

void GroupState::OnNotice(const v1::Notice& notice) {
  if (notice.has_failed()) {
    End(wire::FromProto(notice.failed()), /*is_failure=*/true);
    return;
  }
  for (const auto& observer : LiveObservers()) observer->OnNotice(notice);
}

void GroupState::AddMarks(google::protobuf::RepeatedPtrField<v1::Mark>& marks) {
  const int first = marks.size();
  for (const auto& observer : LiveObservers()) *marks.Add() = observer->Mark();
  const std::scoped_lock lock(mutex_);
  marks.Add(retired_.begin(), retired_.end());
  for (int i = first; i < marks.size(); ++i) marks[i].set_group(id());
}

std::vector<std::shared_ptr<Observer>> GroupState::LiveObservers() {
  std::vector<std::shared_ptr<Observer>> live;
  const std::scoped_lock lock(mutex_);
  for (const auto& weak : observers_) {
    if (auto observer = weak.lock()) live.push_back(std::move(observer));
  }
  return live;
}

}  // namespace muster::internal
