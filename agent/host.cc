#include "agent/host.h"

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "muster/errors.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::agent {
namespace {

using absl::StrCat;

// After a final failure, workers have this long to report it themselves.
constexpr absl::Duration kCourtesy = absl::Seconds(1);
// How long a host whose workers have ended waits for a coordinator that is
// away.
constexpr absl::Duration kPatience = absl::Minutes(1);
constexpr int kSpareHosts = 1024;

bool IsAway(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsDataLoss(error);
}

std::string FirstLine(std::string_view text) {
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace

// One generation, from the start of the workers to its outcome.
class Host::Vigil {
 public:
  explicit Vigil(Host& host)
      : host_(host),
        member_(*host.member_),
        workers_(host.workers_),
        key_(StrCat("failure of generation ", member_.world().generation())),
        failure_(Poking(member_.job_store().GetAsync(key_))) {}
  ~Vigil() { failure_.Cancel(); }

  Outcome Keep() {
    Outcome outcome = Watch();
    if (outcome.kind != Outcome::Kind::kAlone) return outcome;
    // Workers that have been stopped cannot run on.
    if (failure_.ready() && failure_.Get().ok()) {
      return {Outcome::Kind::kFatal, failure_.Get().value()};
    }
    return {reforming_ ? Outcome::Kind::kFatal : outcome.kind, outcome.cause};
  }

 private:
  Outcome Watch() {
    while (true) {
      const Workers::State state = workers_.state();
      CountLosses(state);
      if (failure_.ready() && failure_.Get().ok()) StopForFailure();
      const bool ended = !state.running && !losses_ && !host_.silenced_;
      // A generation that has failed ends the wait for the key too.
      const bool broken = failure_.ready() && !failure_.Get().ok();
      if (!step_ && (ended || broken || MonotonicNow() >= due_)) {
        step_ = Poking(member_.StepAsync(steps_++, ended));
      }
      if (step_ && step_->ready()) {
        if (std::optional<Outcome> outcome =
                Conclude(std::exchange(step_, std::nullopt)->Get())) {
          return *outcome;
        }
        due_ = NextStep();
        give_up_ = kNever;
        continue;
      }
      if (!state.running) {
        give_up_ = std::min(give_up_, MonotonicNow() + kPatience +
                                          2 * host_.options_.timing.silence);
      }
      if (MonotonicNow() >= give_up_) {
        return {Outcome::Kind::kAlone, "the coordinator does not answer"};
      }
      workers_.Await(std::min(step_ ? kNever : due_, give_up_));
    }
  }

  // A step costs the coordinator a frame each way for each host.
  Instant NextStep() const {
    constexpr int kHostsInHeartbeat = 512;
    return MonotonicNow() +
           host_.options_.timing.heartbeat *
               std::max(1, member_.world().size() / kHostsInHeartbeat);
  }

  template <typename R>
  Future<R> Poking(Future<R> future) {
    future.OnReady([&workers = workers_](const R&) { workers.Poke(); });
    return future;
  }

  void StopForFailure() {
    workers_.Stop(host_.MayRestart() ? absl::ZeroDuration() : kCourtesy);
  }

  // The first host to find that the job has lost too many sets the key.
  void CountLosses(const Workers::State& state) {
    int64_t total = state.lost;
    if (losses_ && losses_->ready()) {
      total = std::max(total,
                       std::exchange(losses_, std::nullopt)->Get().value_or(0));
    }
    if (failed_) return;
    if (total > state.tolerance) {
      failed_ = true;
      losses_.reset();
      StopForFailure();
      member_.job_store().CompareAndSetAsync(key_, std::nullopt,
                                             workers_.FirstFailure());
    } else if (state.lost > counted_ && !losses_) {
      losses_ = Poking(member_.job_store().AddAsync(
          StrCat("losses of generation ", member_.world().generation()),
          state.lost - std::exchange(counted_, state.lost)));
    }
  }

  // A worker that fails often does so because another host has died, so the key
  // counts only once all hosts have been heard from.
  std::optional<Outcome> Conclude(const absl::StatusOr<StepOutcome>& step) {
    using Kind = Outcome::Kind;
    if (!step.ok() && !IsMemberLost(step.status())) {
      return Classify(step.status());
    }
    const bool replaces = host_.options_.on_failure == OnFailure::kReplace;
    if (!step.ok() && !replaces) return Classify(step.status());
    if (!step.ok() || step->committed || (step->reform && replaces)) {
      const auto failure = member_.job_store().TryGet(key_);
      if (!failure.ok()) return Classify(failure.status());
      if (*failure) return Outcome{Kind::kFailed, **failure};
      if (!step.ok()) return Classify(step.status());
      if (step->committed && !reforming_) return Outcome{Kind::kDone};
      return Outcome{step->depart ? Kind::kDepart : Kind::kReform};
    }
    if (step->reform && !std::exchange(reforming_, true)) {
      workers_.Stop(absl::ZeroDuration());
    }
    return std::nullopt;
  }

  Host& host_;
  Worker& member_;
  Workers& workers_;
  const std::string key_;
  const Store::Async<std::string> failure_;
  std::optional<Store::Async<int64_t>> losses_;
  std::optional<Future<absl::StatusOr<StepOutcome>>> step_;
  int64_t steps_ = 0;
  int counted_ = 0;
  bool failed_ = false;
  bool reforming_ = false;
  Instant due_ = NextStep();
  Instant give_up_ = kNever;
};

Host::Host(const LaunchOptions& options, Workers& workers, Output& output,
           wire::Endpoint coordinator, std::function<std::string()> address)
    : options_(options),
      workers_(workers),
      output_(output),
      coordinator_(std::move(coordinator)),
      address_(std::move(address)) {}

absl::StatusOr<Worker> Host::Join() {
  const JoinOptions options{
      .coordinator = coordinator_.ToString(),
      .job = StrCat(options_.job, wire::kHostsSuffix),
      .size = options_.max_hosts,
      .rank = options_.host_rank,
      .min_size = options_.min_hosts,
      .spares = kSpareHosts,
      .timeout = options_.join_timeout,
      .call_timeout = kNever,
      .rejoin_within = options_.shutdown_timeout + absl::Minutes(1),
      .log = [this](std::string_view line) { output_.Log(line); },
  };
  const Instant deadline =
      MonotonicNow() + options_.join_timeout.value_or(wire::kJoinTimeout);
  // The coordinator may be that of an earlier run, which is about to stop.
  while (true) {
    absl::StatusOr<Worker> joined = Worker::Join(options);
    if (!IsAway(joined.status()) || MonotonicNow() >= deadline) return joined;
    absl::SleepFor(absl::Milliseconds(50));
  }
}

// Workers that are replaced one by one run on meanwhile, and may end.
absl::Status Host::Rejoin() {
  std::atomic<bool> done = false;
  absl::Status status;
  std::thread rejoining([&] {
    status = member_->Rejoin().status();
    done = true;
    workers_.Poke();
  });
  for (; started_ && !done; workers_.Await(kNever)) {
    const Workers::State state = workers_.state();
    if (!state.running || state.lost > state.tolerance) {
      member_->Leave().IgnoreError();
    }
  }
  rejoining.join();
  return status;
}

absl::Status Host::Run() {
  absl::StatusOr<Worker> joined = Join();
  if (absl::IsOutOfRange(joined.status())) {
    const std::string_view text = joined.status().message();
    const size_t at = text.find(wire::kHadFailed);
    if (at != std::string_view::npos) {
      return absl::AbortedError(text.substr(at + wire::kHadFailed.size()));
    }
    output_.Log(text);
    return absl::OkStatus();
  }
  MUSTER_RETURN_IF_ERROR(joined.status());
  {
    const std::scoped_lock lock(mutex_);
    member_ = std::make_unique<Worker>(*std::move(joined));
  }
  absl::Status status = Follow();
  StopWorkers(kCourtesy);

  listener_.reset();
  member_->Leave(absl::OkStatus(), absl::Seconds(1)).IgnoreError();
  return status;
}

bool Host::MayRestart() const {
  return options_.on_failure == OnFailure::kRestart &&
         restarts_ < options_.max_restarts;
}

absl::Status Host::Follow() {
  using Kind = Outcome::Kind;
  const bool replaces = options_.on_failure == OnFailure::kReplace;
  while (true) {
    const auto [kind, cause] = RunGeneration();
    if (kind == Kind::kDone) return absl::OkStatus();
    if (kind == Kind::kAlone) return RunAlone(cause);
    // Slots go before their launcher does, or they would hold the job to its
    // size.
    if (kind == Kind::kFatal || (kind == Kind::kDepart && !replaces)) {
      StopWorkers(absl::ZeroDuration());
    }
    if (kind == Kind::kDepart) {
      member_->Leave().IgnoreError();
      return RunAlone("this host was drained");
    }
    if (kind == Kind::kFatal) {
      member_->Leave(absl::UnknownError(cause)).IgnoreError();
      return absl::AbortedError(cause);
    }
    if (kind == Kind::kFailed) {
      member_->ReportError(absl::UnknownError(FirstLine(cause))).IgnoreError();
    }
    if (kind == Kind::kFailed || (kind == Kind::kHostLost && !replaces)) {
      if (!MayRestart()) return absl::AbortedError(cause);
      output_.Log(StrCat("restart ", ++restarts_, " of ", options_.max_restarts,
                         ", because ", cause));
    } else {
      output_.Log(kind == Kind::kReform
                      ? "the job re-forms, as hosts come or go"
                      : cause);
    }
    if (!replaces) StopWorkers(absl::ZeroDuration());
    listener_.reset();
    const absl::Status error = Rejoin();
    if (absl::IsOutOfRange(error) || (replaces && !error.ok())) {
      return RunAlone(std::string(error.message()));
    }
    MUSTER_RETURN_IF_ERROR(error);
  }
}

Host::Outcome Host::RunGeneration() {
  absl::StatusOr<Agreement> agreed =
      Agree(*member_, options_, address_(), restarts_,
            {.name_local =
                 [this](uint64_t inode) { return workers_.NameSocket(inode); }},
            [this](std::string_view line) { output_.Log(line); });
  if (IsMemberLost(agreed.status()) || (started_ && !agreed.ok())) {
    return Classify(agreed.status());
  }
  if (!agreed.ok()) {
    return {Outcome::Kind::kFatal, std::string(agreed.status().message())};
  }
  listener_ = std::move(agreed->listener);
  restarts_ = agreed->roster.restarts;
  if (std::exchange(started_, true)) {
    workers_.Update(agreed->roster);
  } else if (const absl::Status error = workers_.Start(agreed->roster);
             !error.ok()) {
    return {Outcome::Kind::kFatal, std::string(error.message())};
  }
  return Vigil(*this).Keep();
}

Host::Outcome Host::Classify(const absl::Status& error) {
  using Kind = Outcome::Kind;
  // The coordinator counts launchers as ranks.
  if (IsMemberLost(error)) {
    return {Kind::kHostLost, StrCat("the launcher of node ", error.message())};
  }
  return {IsAway(error) ? Kind::kAlone : Kind::kFatal,
          std::string(
              absl::StripPrefix(error.message(), internal::kOutcomeUnknown))};
}

void Host::StopWorkers(absl::Duration delay) {
  workers_.Stop(delay);
  while (workers_.state().running) workers_.Await(kNever);
  workers_.Release();
  started_ = false;
}

absl::Status Host::RunAlone(const std::string& why) {
  Workers::State state = workers_.state();
  output_.Log(StrCat(why, state.running ? "; the workers run on" : ""));
  for (; state.running && state.lost <= state.tolerance;
       state = workers_.state()) {
    workers_.Await(kNever);
  }
  if (state.lost <= state.tolerance) return absl::OkStatus();
  return absl::AbortedError(workers_.FirstFailure());
}

void Host::Abandon(const absl::Status& cause) {
  workers_.Release();
  const std::scoped_lock lock(mutex_);
  if (member_ != nullptr) member_->Leave(cause, absl::Seconds(1)).IgnoreError();
}

}  // namespace muster::agent
