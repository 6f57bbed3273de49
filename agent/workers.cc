#include "agent/workers.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/notification.h"
#include "agent/setting.h"
#include "client/launch.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::agent {
namespace {

using absl::StrCat;

absl::Status Call(internal::Connection& connection, v1::Request request,
                  absl::Duration timeout) {
  absl::Status status;
  absl::Notification answered;
  connection.Submit(std::move(request), timeout, [&](v1::Result& result) {
    status = wire::FromProto(result.error());
    answered.Notify();
  });
  answered.WaitForNotification();
  return status;
}

}  // namespace

void WakeMainThread() { kill(getpid(), SIGCHLD); }

Workers::Workers(const LaunchOptions& options, Output& output,
                 wire::Endpoint coordinator, std::string log_folder)
    : options_(options),
      output_(output),
      coordinator_(std::move(coordinator)),
      log_folder_(std::move(log_folder)) {}

// Workers that are replaced one by one stay in one job, as hosts come and go.
v1::JobConfig Workers::Config() const {
  const bool lasting = options_.on_failure == OnFailure::kReplace;
  const auto size = [&](int hosts) {
    return std::max((lasting ? hosts * options_.processes : roster_.processes) -
                        options_.spares,
                    1);
  };
  v1::JobConfig config;
  config.set_max_size(size(options_.max_hosts));
  config.set_spares(options_.spares);
  if (options_.min_size != 0) {
    config.set_min_size(options_.min_size);
  } else if (size(options_.min_hosts) < size(options_.max_hosts)) {
    config.set_min_size(size(options_.min_hosts));
  }
  return config;
}

void Workers::Update(const Roster& roster) {
  const std::scoped_lock lock(mutex_);
  roster_ = roster;
  const v1::JobConfig config = Config();
  const uint32_t needed =
      config.min_size() != 0 ? config.min_size() : config.max_size();
  state_.tolerance = std::max(roster.processes - static_cast<int>(needed), 0);
}

absl::Status Workers::Start(const Roster& roster) {
  Update(roster);
  auto connection = std::make_unique<internal::Connection>(
      internal::Address{{coordinator_}},
      internal::Connection::Hooks{[this](const v1::Notice& notice) {
        if (!notice.has_eviction()) return;
        const std::scoped_lock lock(evictions_mutex_);
        evictions_.push_back(notice.eviction());
        WakeMainThread();
      }});
  v1::Request request;
  v1::Join& join = *request.mutable_join();
  join.set_job(options_.job);
  join.set_host(wire::HostName());
  join.set_pid(getpid());
  join.set_slots(options_.processes);
  *join.mutable_config() = Config();
  MUSTER_RETURN_IF_ERROR(
      Call(*connection, request,
           options_.join_timeout.value_or(wire::kJoinTimeout)));

  const std::scoped_lock lock(mutex_);
  connection_ = std::move(connection);
  slots_.assign(options_.processes, {});
  state_.lost = ended_ = 0;
  first_failure_.clear();
  term_at_ = kill_at_ = kNever;
  stopping_ = closed_;
  for (int index = 0; index < options_.processes && !closed_; ++index) {
    MUSTER_RETURN_IF_ERROR(Launch(index));
  }
  return absl::OkStatus();
}

void Workers::Release() {
  const std::scoped_lock sole(release_mutex_);
  std::unique_lock lock(mutex_);
  const std::unique_ptr<internal::Connection> connection =
      std::move(connection_);
  lock.unlock();
  v1::Request request;
  request.mutable_leave();
  if (connection != nullptr) {
    Call(*connection, request, absl::Seconds(1)).IgnoreError();
  }
}

v1::Slot Workers::Token(int index) const {
  v1::Slot slot;
  slot.set_launcher(connection_->member());
  slot.set_index(index);
  slot.set_attempt(slots_[index].replacements);
  return slot;
}

absl::Status Workers::Launch(int index) {
  Slot& slot = slots_[index];
  MUSTER_ASSIGN_OR_RETURN(
      Setting setting,
      MakeSetting(options_, roster_, log_folder_, index, slot.replacements));
  Program program{options_.command, std::move(setting.variables), -1, -1};
  for (std::string& word : program.command) {
    absl::StrReplaceAll({{"${local_rank}", program.variables["LOCAL_RANK"]}},
                        &word);
  }
  program.variables["MUSTER_COORDINATOR"] = coordinator_.ToString();
  program.variables["MUSTER_SLOT"] = internal::FormatSlot(Token(index));
  if (!options_.cpus.empty()) program.cpus = options_.cpus[index];
  const absl::Cleanup closer = [&] {
    close(program.output);
    close(program.error);
  };
  MUSTER_ASSIGN_OR_RETURN(const Output::Pipe output,
                          output_.Open(setting.output));
  program.output = output.fd;
  MUSTER_ASSIGN_OR_RETURN(const Output::Pipe error,
                          output_.Open(setting.error));
  program.error = error.fd;
  slot.tail = error.tail;
  slot.error_file = setting.error_file;
  MUSTER_ASSIGN_OR_RETURN(slot.child, Spawn(program));
  return absl::OkStatus();
}

bool Workers::Running() const {
  return std::ranges::any_of(
      slots_, [](const Slot& slot) { return slot.child.shepherd != 0; });
}

void Workers::SignalAll(int number) {
  for (const Slot& slot : slots_) {
    if (slot.child.shepherd != 0) slot.child.Signal(number);
  }
}

void Workers::Signal(int number) {
  const std::scoped_lock lock(mutex_);
  SignalAll(number);
}

void Workers::Stop(absl::Duration delay) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(stopping_, true)) return;
  term_at_ = MonotonicNow() + delay;
  kill_at_ = term_at_ + options_.shutdown_timeout;
  WakeMainThread();
}

void Workers::Close(int number) {
  const std::scoped_lock lock(mutex_);
  stopping_ = closed_ = true;
  term_at_ = kNever;
  kill_at_ = std::min(kill_at_, MonotonicNow() + options_.shutdown_timeout);
  SignalAll(number);
  SignalAll(SIGCONT);
}

Workers::State Workers::state() {
  const std::scoped_lock lock(mutex_);
  state_.running = Running();
  return state_;
}

void Workers::Await(Instant deadline) {
  std::unique_lock lock(mutex_);
  changed_.WaitUntil(lock, deadline,
                     [this] { return std::exchange(poked_, false); });
}

void Workers::Poke() {
  const std::scoped_lock lock(mutex_);
  poked_ = true;
  changed_.NotifyAll();
}

std::string Workers::FirstFailure() {
  std::unique_lock lock(mutex_);
  const std::string failure = first_failure_;
  const Slot slot = first_failed_;
  lock.unlock();
  const bool has_tail =
      slot.tail.valid() &&
      slot.tail.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
  return failure + LastWords(slot.error_file, has_tail ? slot.tail.get() : "");
}

std::string Workers::NameSocket(uint64_t inode) {
  const std::string target = StrCat("socket:[", inode, "]");
  const std::scoped_lock lock(mutex_);
  std::string name = "a worker";
  for (int index = 0; index < std::ssize(slots_); ++index) {
    std::error_code error;
    std::filesystem::directory_iterator it(
        StrCat("/proc/", slots_[index].child.worker, "/fd"), error);
    for (; it != end(it); it.increment(error)) {
      if (std::filesystem::read_symlink(*it, error) == target) {
        name = StrCat("rank ", roster_.first_rank + index);
      }
    }
  }
  return StrCat(name, " on host ", wire::HostName());
}

void Workers::OnEviction(const v1::Eviction& eviction) {
  if (eviction.slot() >= slots_.size()) return;
  Slot& slot = slots_[eviction.slot()];
  if (slot.child.shepherd == 0 ||
      std::cmp_not_equal(slot.replacements, eviction.attempt())) {
    return;
  }
  slot.evicted_for = eviction.fate();
  slot.child.Signal(SIGKILL);
}

Instant Workers::Tend() {
  std::unique_lock taking(evictions_mutex_);
  const std::vector<v1::Eviction> evictions = std::exchange(evictions_, {});
  taking.unlock();
  const std::scoped_lock lock(mutex_);
  for (const v1::Eviction& eviction : evictions) OnEviction(eviction);
  for (int index = 0; index < std::ssize(slots_); ++index) {
    Slot& slot = slots_[index];
    int status = 0;
    if (slot.child.shepherd == 0 ||
        waitpid(slot.child.shepherd, &status, WNOHANG) <= 0) {
      continue;
    }
    OnExit(index, slot.evicted_for.empty()
                      ? DescribeExit(status)
                      : std::exchange(slot.evicted_for, ""));
  }
  if (MonotonicNow() >= term_at_) {
    term_at_ = kNever;
    SignalAll(SIGTERM);
    SignalAll(SIGCONT);
  }
  if (MonotonicNow() >= kill_at_) {
    kill_at_ = kNever;
    SignalAll(SIGKILL);
  }
  return std::min(term_at_, kill_at_);
}

void Workers::OnExit(int index, const std::string& failure) {
  Slot& slot = slots_[index];
  const std::string cause =
      StrCat("rank ", roster_.first_rank + index, " on host ", wire::HostName(),
             " (local rank ", index, ", pid ",
             std::exchange(slot.child, {}).worker, ") ", failure);
  const bool failed = !failure.empty() && !stopping_;
  // A replacement is of no use once too many have finished.
  const bool replace = failed && options_.on_failure == OnFailure::kReplace &&
                       replaced_ < options_.max_restarts &&
                       ended_ <= state_.tolerance;
  v1::Request request;
  *request.mutable_exit()->mutable_slot() = Token(index);
  request.mutable_exit()->set_failure(failure);
  request.mutable_exit()->set_restarting(replace);
  connection_->Submit(request, kNever, [](v1::Result&) {});
  if (failed && first_failure_.empty()) {
    first_failure_ = cause;
    first_failed_ = slot;
  }
  if (replace) {
    ++slot.replacements;
    output_.Log(StrCat(cause, "; restart ", ++replaced_, " of ",
                       options_.max_restarts));
    const absl::Status started = Launch(index);
    if (!started.ok()) OnExit(index, std::string(started.message()));
    return;
  }
  if (failed) output_.Log(cause);
  state_.lost += failed ? 1 : 0;
  ++ended_;
  poked_ = true;
  changed_.NotifyAll();
}

}  // namespace muster::agent
