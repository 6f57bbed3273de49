#include "agent/launcher.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "agent/process.h"
#include "client/connection.h"
#include "client/launch.h"
#include "server/server.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

using absl::StrCat;

// After a failure, workers have this long to report it and end by themselves.
constexpr absl::Duration kCourtesy = absl::Seconds(1);

struct Slot {
  pid_t pid = 0;  // 0 while nothing runs in it.
  uint32_t attempt = 0;
  std::string evicted_for;
};

class Launcher {
 public:
  Launcher(const LaunchOptions& options, const wire::Endpoint& coordinator)
      : options_(options),
        coordinator_(coordinator),
        size_(options.processes - options.spares),
        needed_(options.min_size != 0 ? options.min_size : size_),
        slots_(options.processes),
        connection_({{coordinator}},
                    {[this](const v1::Notice& notice) { OnNotice(notice); }}) {}

  absl::StatusOr<int> Run(const sigset_t& signals) {
    MUSTER_RETURN_IF_ERROR(Reserve());
    for (int index = 0; index < options_.processes; ++index) {
      // Those that have started are killed when the launcher exits.
      MUSTER_RETURN_IF_ERROR(Start(index));
    }
    while (Running() > 0) {
      const timespec wait = absl::ToTimespec(
          std::clamp(std::min(term_at_, kill_at_) - MonotonicNow(),
                     absl::ZeroDuration(), absl::Hours(1)));
      OnSignal(sigtimedwait(&signals, nullptr, &wait));
      KillEvicted();
      Reap();
      if (MonotonicNow() >= term_at_) Stop(SIGTERM);
      if (MonotonicNow() >= kill_at_) {
        kill_at_ = kNever;
        SignalAll(SIGKILL);
      }
    }
    if (stopped_by_ != 0) return 128 + stopped_by_;
    if (first_failure_.empty() || (!stopping_ && succeeded_ >= needed_)) {
      return 0;
    }
    wire::Log("the job failed; the first cause: " + first_failure_);
    return 1;
  }

 private:
  absl::Status Reserve() {
    v1::Request request;
    v1::Join& join = *request.mutable_join();
    join.set_job(options_.job);
    join.set_host(wire::HostName());
    join.set_pid(getpid());
    join.set_slots(options_.processes);
    join.mutable_config()->set_max_size(size_);
    join.mutable_config()->set_min_size(options_.min_size);
    join.mutable_config()->set_spares(options_.spares);
    absl::Status status;
    absl::Notification answered;
    connection_.Submit(request, absl::Minutes(1), [&](v1::Result& result) {
      status = wire::FromProto(result.error());
      answered.Notify();
    });
    answered.WaitForNotification();
    return status;
  }

  v1::Slot Token(int index) const {
    v1::Slot slot;
    slot.set_launcher(connection_.member());
    slot.set_index(index);
    slot.set_attempt(slots_[index].attempt);
    return slot;
  }

  absl::Status Start(int index) {
    MUSTER_ASSIGN_OR_RETURN(
        slots_[index].pid,
        Spawn(options_.command,
              {{"MUSTER_COORDINATOR", coordinator_.ToString()},
               {"MUSTER_JOB", options_.job},
               {"MUSTER_SLOT", internal::FormatSlot(Token(index))},
               {"MUSTER_RESTART_COUNT", StrCat(slots_[index].attempt)},
               {"RANK", StrCat(index)},
               {"LOCAL_RANK", StrCat(index)},
               {"WORLD_SIZE", StrCat(size_)},
               {"LOCAL_WORLD_SIZE", StrCat(options_.processes)}}));
    return absl::OkStatus();
  }

  int Running() const {
    return static_cast<int>(std::ranges::count_if(
        slots_, [](const Slot& s) { return s.pid != 0; }));
  }

  void SignalAll(int number) {
    for (const Slot& slot : slots_) {
      if (slot.pid != 0) kill(-slot.pid, number);
    }
  }

  void Stop(int number) {
    stopping_ = true;
    term_at_ = kNever;
    kill_at_ = std::min(kill_at_, MonotonicNow() + options_.shutdown_timeout);
    SignalAll(number);
    SignalAll(SIGCONT);
  }

  void OnSignal(int number) {
    if (number == SIGUSR1 || number == SIGUSR2) {
      SignalAll(number);
    } else if (number == SIGINT && stopped_by_ == SIGINT) {
      SignalAll(SIGKILL);
    } else if (number > 0 && number != SIGCHLD) {
      stopped_by_ = number;
      Stop(number);
    }
  }

  // On the connection's thread.
  void OnNotice(const v1::Notice& notice) {
    if (!notice.has_eviction()) return;
    const std::scoped_lock lock(mutex_);
    evictions_.push_back(notice.eviction());
    kill(getpid(), SIGCHLD);  // Wakes the main thread.
  }

  void KillEvicted() {
    const std::scoped_lock lock(mutex_);
    for (const v1::Eviction& eviction : std::exchange(evictions_, {})) {
      if (eviction.slot() >= slots_.size()) continue;
      Slot& slot = slots_[eviction.slot()];
      if (slot.pid == 0 || slot.attempt != eviction.attempt()) continue;
      slot.evicted_for = eviction.fate();
      kill(-slot.pid, SIGKILL);
    }
  }

  void Reap() {
    siginfo_t info{};
    // Until it is reaped, a worker's id cannot be given to another process.
    while (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid != 0) {
      const pid_t pid = std::exchange(info.si_pid, 0);
      const auto slot = std::ranges::find(slots_, pid, &Slot::pid);
      if (slot != slots_.end()) kill(-pid, SIGKILL);  // What it left running.
      int status = 0;
      waitpid(pid, &status, 0);
      if (slot != slots_.end()) {
        OnExit(static_cast<int>(slot - slots_.begin()), status);
      }
    }
  }

  void OnExit(int index, int status) {
    Slot& slot = slots_[index];
    const std::string failure = slot.evicted_for.empty()
                                    ? DescribeExit(status)
                                    : std::exchange(slot.evicted_for, "");
    const std::string cause = StrCat("local rank ", index, " (pid ",
                                     std::exchange(slot.pid, 0), ") ", failure);
    const bool restart = !failure.empty() && !stopping_ &&
                         options_.on_failure == OnFailure::kReplace &&
                         restarts_ < options_.max_restarts &&
                         Running() + 1 >= needed_;
    v1::Request request;
    *request.mutable_exit()->mutable_slot() = Token(index);
    request.mutable_exit()->set_failure(failure);
    request.mutable_exit()->set_restarting(restart);
    connection_.Submit(request, kNever, [](v1::Result&) {});
    if (failure.empty()) {
      ++succeeded_;
      return;
    }
    if (stopping_) return;
    if (first_failure_.empty()) first_failure_ = cause;
    if (restart) {
      ++slot.attempt;
      wire::Log(StrCat(cause, "; restart ", ++restarts_, " of ",
                       options_.max_restarts));
      const absl::Status started = Start(index);
      if (started.ok()) return;
      slot.evicted_for = started.message();
      OnExit(index, 0);
      return;
    }
    wire::Log(cause);
    if (Running() + succeeded_ < needed_) {
      stopping_ = true;
      term_at_ = MonotonicNow() + kCourtesy;
    }
  }

  const LaunchOptions& options_;
  const wire::Endpoint coordinator_;
  const int size_;
  const int needed_;
  std::vector<Slot> slots_;
  int restarts_ = 0;
  int succeeded_ = 0;
  std::string first_failure_;
  bool stopping_ = false;
  int stopped_by_ = 0;
  Instant term_at_ = kNever;
  Instant kill_at_ = kNever;

  std::mutex mutex_;
  std::vector<v1::Eviction> evictions_;
  internal::Connection connection_;
};

}  // namespace

absl::StatusOr<int> Launch(const LaunchOptions& options) {
  if (options.spares >= options.processes) {
    return wire::Invalid(
        "--spares must be fewer than --nproc-per-node, which counts them");
  }
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number :
       {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    // Under nohup, a hang-up stays ignored.
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (number != SIGHUP || action.sa_handler != SIG_IGN) {
      sigaddset(&signals, number);
    }
  }
  signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  server::ServerOptions embedded{.core = options.coordinator};
  embedded.core.embedded = true;
  embedded.listen.path =
      StrCat("@muster-", absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())));
  MUSTER_ASSIGN_OR_RETURN(const auto server, server::Server::Start(embedded));
  return Launcher(options, server->endpoint()).Run(signals);
}

}  // namespace muster::agent
