#include "muster/worker.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <exception>

#include "absl/strings/str_cat.h"
#include "client/group_state.h"
#include "client/launch.h"
#include "wire/environment.h"
#include "wire/text.h"

namespace muster {
namespace {

using internal::Member;

std::array<std::atomic<bool>, NSIG> signalled;

absl::Status CatchSignal(int number) {
  struct sigaction action{};
  action.sa_handler = [](int caught) { signalled[caught] = true; };
  action.sa_flags = SA_RESTART;
  if (sigaction(number, &action, nullptr) == 0) return absl::OkStatus();
  return wire::Invalid("depart_on_signal is ", number,
                       ", which is no signal that can be caught");
}

absl::Status Left() {
  return absl::FailedPreconditionError("this member has left the job");
}

}  // namespace

absl::StatusOr<Worker> Worker::Join(const JoinOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(internal::Launch launch,
                          internal::ResolveLaunch(options, wire::GetEnv));
  MUSTER_ASSIGN_OR_RETURN(
      internal::Address address,
      internal::Address::Parse(launch.coordinator, options.credential,
                               options.insecure));
  if (options.depart_on_signal != 0) {
    MUSTER_RETURN_IF_ERROR(CatchSignal(options.depart_on_signal));
  }
  JoinOptions resolved = options;
  resolved.job = launch.join.job();
  resolved.host = launch.join.host();
  resolved.coordinator = launch.coordinator;
  auto member =
      std::make_shared<Member>(std::move(address), std::move(resolved));
  if (!launch.note.empty()) member->Log(launch.note);
  v1::Request request;
  *request.mutable_join() = std::move(launch.join);
  if (absl::Status error = member->Enter(std::move(request), {}); !error.ok()) {
    member->Stop();
    return error;
  }
  return Worker(std::move(member));
}

Worker::Worker(std::shared_ptr<Member> member)
    : member_(std::move(member)), exceptions_(std::uncaught_exceptions()) {}

Worker& Worker::operator=(Worker&& other) noexcept {
  const Worker old(std::exchange(member_, std::move(other.member_)));
  return *this;
}

Worker::~Worker() {
  // In a forked child the member is never freed, as its world refers to it.
  if (member_ == nullptr || !member_->connection().CheckProcess().ok()) return;
  const absl::Status status =
      Leave(std::uncaught_exceptions() > exceptions_
                ? absl::UnknownError("an exception unwound the worker")
                : absl::OkStatus());
  if (absl::IsDeadlineExceeded(status)) member_->Log(status.message());
  // A callback may be the one that is leaving, and still using the world.
  member_->callbacks().Drain();
  member_->Stop();
  member_->Abandon();
}

const std::string& Worker::job() const { return member_->options().job; }
Group Worker::world() const { return Group(member_->world()); }
Placement Worker::placement() const { return member_->placement(); }
Store Worker::job_store() const { return {member_, nullptr}; }

absl::StatusOr<Group> Worker::Rejoin(Timeout timeout) {
  MUSTER_RETURN_IF_ERROR(member_->connection().CheckProcess());
  const uint64_t generation = member_->world()->generation();
  member_->CloseGeneration(absl::FailedPreconditionError(
      absl::StrCat("generation ", generation,
                   " is over; use the world that Rejoin returned")));
  v1::Request request;
  request.set_generation(generation);
  request.mutable_rejoin();
  MUSTER_RETURN_IF_ERROR(member_->Enter(std::move(request), timeout));
  return world();
}

Future<absl::StatusOr<StepOutcome>> Worker::StepAsync(int64_t step, bool vote,
                                                      Timeout timeout) {
  if (signalled[member_->options().depart_on_signal]) RequestDeparture();
  v1::Arrive arrive;
  arrive.set_kind(v1::Arrive::KIND_STEP);
  arrive.set_step(step);
  arrive.set_veto(!vote);
  const auto world = member_->world();
  return world->Arrive<absl::StatusOr<StepOutcome>>(
      std::move(arrive), timeout,
      [rank = world->rank()](const v1::Result& result) {
        const v1::StepVerdict& verdict = result.step();
        return StepOutcome{
            .committed = verdict.vetoes().bounds().empty(),
            .vetoes = wire::FromRankSet(verdict.vetoes()),
            .reform = verdict.reform(),
            .depart = std::ranges::binary_search(
                wire::FromRankSet(verdict.departing()), rank),
        };
      });
}

void Worker::RequestDeparture() {
  v1::Request request;
  request.mutable_depart();
  internal::StartCall<absl::Status>(member_, std::move(request), kNever,
                                    absl::OkStatus(), internal::TakeNothing);
}

void Worker::ReportProgress(uint64_t count, std::string_view label) {
  if (member_->connection().CheckProcess().ok()) {
    member_->ReportProgress(count, label);
  }
}

absl::Status Worker::ReportError(const absl::Status& error) {
  if (error.ok()) return wire::Invalid("ReportError needs an error");
  return member_->world()->Fail(error, {}).Get();
}

absl::Status Worker::Leave(const absl::Status& error, absl::Duration timeout) {
  internal::Connection& connection = member_->connection();
  MUSTER_RETURN_IF_ERROR(connection.CheckProcess());
  if (!member_->BeginLeave()) return absl::OkStatus();
  const Instant deadline = MonotonicNow() + timeout;
  internal::Corked::Release();
  const size_t unfinished = error.ok() ? connection.Flush(timeout) : 0;
  member_->CloseGeneration(Left());

  v1::Request request;
  request.mutable_leave()->set_error(
      error.ok() ? "" : wire::Printable(error.ToString(), wire::kKiB));
  absl::Status status =
      internal::StartCall<absl::Status>(member_, std::move(request),
                                        deadline - MonotonicNow(),
                                        absl::OkStatus(), internal::TakeNothing)
          .Get();
  if (!member_->Stop(std::max(deadline, MonotonicNow() + absl::Seconds(1)))) {
    return absl::DeadlineExceededError(absl::StrCat(
        "left job ", wire::Quote(job()), ", but a callback is still running"));
  }
  // If the reply was lost, this is what the coordinator remembers.
  if (status == Left()) status = absl::OkStatus();
  if (status.ok() && unfinished > 0) {
    return absl::DeadlineExceededError(absl::StrCat(
        "left job ", wire::Quote(job()), " with ", unfinished,
        " writes or rounds unfinished after ", wire::FormatDuration(timeout)));
  }
  return status;
}

void Worker::Batch(const std::function<void()>& calls) {
  std::optional<internal::Corked> corked;
  if (member_->connection().CheckProcess().ok()) {
    corked.emplace(member_->connection());
  }
  calls();
}

}  // namespace muster
