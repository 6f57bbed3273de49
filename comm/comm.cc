#include "comm/comm.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "muster/interrupt.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::StrCat;

// The coordinator is told of failures, but they do not depend on it.
constexpr absl::Duration kReportTimeout = absl::Seconds(1);

bool AllOwned(const Operation::Buffers& buffers) {
  return std::ranges::all_of(buffers, [](const Buffer& buffer) {
    return buffer.owned() || buffer.bytes() == 0;
  });
}

}  // namespace

absl::StatusOr<Setup> Agree(const Group& group, std::string backend,
                            const CommunicatorOptions& options) {
  bool check = options.check.value_or(false);
  if (const std::string text = wire::GetEnv("MUSTER_CHECK");
      !options.check && !text.empty() && !absl::SimpleAtob(text, &check)) {
    return wire::Invalid("MUSTER_CHECK is ", wire::Quote(text),
                         "; it must be 1 or 0");
  }
  if (options.ranks_per_id < 1) return wire::Invalid("ranks_per_id is below 1");
  const absl::Duration timeout =
      options.timeout.value_or(group.state().member()->call_timeout());
  MUSTER_ASSIGN_OR_RETURN(
      const std::optional<Group> own,
      group
          .WithLabel(StrCat("create a communicator: ", backend,
                            check ? ", checking" : ""))
          .Split(0, 0, timeout));
  if (!own) return absl::InternalError("the coordinator made no group");
  return Setup{*own, std::move(backend), timeout, check, options.ranks_per_id};
}

absl::Status Comm::CheckProcess() const {
  return setup_.group.state().member()->connection().CheckProcess();
}

absl::Status Comm::status() {
  MUSTER_RETURN_IF_ERROR(CheckProcess());
  const std::scoped_lock lock(mutex_);
  if (failure_.ok() && shut_) {
    return absl::FailedPreconditionError("the communicator is closed");
  }
  return failure_;
}

Work Comm::Start(Operation operation) {
  auto task = std::make_shared<Task>();
  task->status = status();
  if (task->status.ok()) {
    // The other ranks are in the call, and would wait for this one.
    const absl::Status error = Validate(operation, rank_, size_, device_);
    if (!error.ok()) task->status = Fail(error);
  }
  if (!task->status.ok()) {
    task->done = true;
    return {shared_from_this(), std::move(task)};
  }
  task->borrows = device_ == kHost &&
                  !(AllOwned(operation.inputs) && AllOwned(operation.outputs));
  task->operation = std::move(operation);
  task->start = MonotonicNow();
  const std::scoped_lock in_order(launch_mutex_);
  {
    const std::scoped_lock lock(mutex_);
    ledger_.Add(task->operation);
    if (task->operation.kind == Operation::Kind::kClose) {
      task->operation.traffic = ledger_.traffic();
    }
    if (task->operation.is_collective()) {
      task->number = ledger_.count();
      task->digest = ledger_.digest();
    }
    if (unfinished_.empty()) busy_since_ = task->start;
    task->entry = unfinished_.insert(unfinished_.end(), task);
  }
  Launch(task);
  return {shared_from_this(), std::move(task)};
}

void Comm::Finish(Task& task) {
  std::shared_ptr<Task> last;
  {
    const std::scoped_lock lock(mutex_);
    if (task.done) return;
    last = std::move(*task.entry);
    unfinished_.erase(task.entry);
    const Instant now = MonotonicNow();
    setup_.group.state().member()->AddWait(now -
                                           std::exchange(busy_since_, now));
    task.status = failure_;
    task.done = true;
  }
  changed_.NotifyAll();
}

void Comm::Await(Task& task, Instant deadline) {
  std::unique_lock lock(mutex_);
  changed_.WaitUntil(lock, deadline, [&] { return task.done.load(); });
}

absl::Status Comm::TimedOut(const Task& task, absl::Duration after) const {
  return absl::DeadlineExceededError(StrCat(Describe(task.operation),
                                            " timed out after ",
                                            wire::FormatDuration(after)));
}

absl::Status Comm::Changed(const Task& task) const {
  return wire::Invalid("rank ", rank_, " changed an input of ",
                       Describe(task.operation), " before the work had ended");
}

absl::Status Comm::Wait(Task& task, Timeout timeout) {
  if (task.done) return task.status;
  MUSTER_RETURN_IF_ERROR(CheckProcess());
  const Instant deadline = std::min(task.start + setup_.timeout,
                                    MonotonicNow() + timeout.value_or(kNever));
  if (!Interruptible::Await(deadline - MonotonicNow(),
                            [&](absl::Duration most) {
                              Await(task, MonotonicNow() + most);
                              return task.done.load();
                            })) {
    Fail(MonotonicNow() < deadline
             ? absl::CancelledError("a wait for a collective was interrupted")
             : TimedOut(task, MonotonicNow() - task.start))
        .IgnoreError();
    while (!task.done) Await(task, kNever);
  }
  return task.status;
}

bool Comm::Poll(Task& task) {
  if (task.done || !CheckProcess().ok()) return true;
  Await(task, -kNever);
  if (!task.done && !failed_ && MonotonicNow() > task.start + setup_.timeout) {
    const absl::Status error = TimedOut(task, setup_.timeout);
    setup_.group.state().Fail(error, kReportTimeout);
    OnEnd(error);
  }
  return task.done;
}

void Comm::WaitForAll() {
  std::unique_lock lock(mutex_);
  while (!unfinished_.empty()) {
    const std::shared_ptr<Task> task = unfinished_.front();
    lock.unlock();
    Wait(*task, {}).IgnoreError();
    lock.lock();
  }
}

absl::Status Comm::Shut(bool agreed) {
  WaitForAll();
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(shut_, true)) return absl::OkStatus();
  }
  setup_.group.state().Retire(this);
  return Release(agreed);
}

absl::Status Comm::Fail(const absl::Status& error) {
  if (!failed_) {
    const auto report = setup_.group.state().Fail(error, kReportTimeout);
    // A disagreement is its own cause. Otherwise the coordinator's answer comes
    // as a notice, before the report ends.
    if (!absl::IsInvalidArgument(error)) report.Get().IgnoreError();
    OnEnd(error);
  }
  return status();
}

absl::Status Comm::FailAfter(absl::Duration patience,
                             const absl::Status& error) {
  {
    std::unique_lock lock(mutex_);
    changed_.WaitUntil(lock, MonotonicNow() + patience,
                       [this] { return failed_.load(); });
  }
  return Fail(error);
}

absl::Duration Comm::Heartbeat() const {
  return absl::Milliseconds(
      setup_.group.state().member()->connection().hello().heartbeat_ms());
}

absl::Duration Comm::DeathPatience() const {
  return Heartbeat() +
         absl::Milliseconds(
             setup_.group.state().member()->connection().hello().reopen_ms());
}

void Comm::OnEnd(const absl::Status& cause) {
  {
    const std::scoped_lock lock(mutex_);
    if (failed_) return;
    // Before the abort, which lets operations complete over garbage.
    failure_ = cause;
    failed_ = true;
  }
  changed_.NotifyAll();
  Abort();
}

void Comm::OnNotice(const v1::Notice& notice) {
  GroupState& group = setup_.group.state();
  std::unique_lock lock(mutex_);
  if (notice.has_challenge() &&
      notice.challenge().against() == static_cast<uint32_t>(rank_)) {
    const absl::Status error =
        ledger_.FirstDifference(rank_, notice.challenge().history());
    lock.unlock();
    group.Fail(error, kReportTimeout);
    return;
  }
  for (const v1::Mark& mark : notice.probes().marks()) {
    if (!ledger_.Contradicts(mark) || std::exchange(disputed_, true)) continue;
    v1::Request request;
    v1::Dispute& dispute = *request.mutable_dispute();
    dispute.set_group(group.id());
    dispute.set_against(mark.rank());
    *dispute.mutable_history() = ledger_.HistoryUpTo(mark.count());
    dispute.mutable_history()->set_rank(rank_);
    lock.unlock();
    group.Send<absl::Status>(std::move(request), {}, absl::OkStatus(),
                             TakeNothing);
    return;
  }
}

v1::Mark Comm::Mark() {
  const std::scoped_lock lock(mutex_);
  v1::Mark mark;
  mark.set_rank(rank_);
  mark.set_count(ledger_.count());
  if (device_ != kHost) mark.set_digest(ledger_.digest());
  mark.set_unfinished(!unfinished_.empty());
  mark.set_call(unfinished_.empty() ? ledger_.Latest()
                                    : Describe(unfinished_.front()->operation));
  if (!unfinished_.empty()) {
    mark.set_age_ms(
        absl::ToInt64Milliseconds(MonotonicNow() - unfinished_.front()->start));
  }
  auto& traffic = *mark.mutable_traffic();
  if (shut_ || failed_) {
    traffic.insert(ledger_.traffic().begin(), ledger_.traffic().end());
  } else if (!unfinished_.empty()) {
    const Operation& call = unfinished_.front()->operation;
    for (const auto* peers : {&call.to, &call.from}) {
      for (const int peer : *peers) traffic[peer] = ledger_.traffic().at(peer);
    }
  }
  return mark;
}

}  // namespace muster::internal
