#include "agent/launcher.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/embed.h"
#include "agent/host.h"
#include "agent/relay.h"
#include "agent/setting.h"
#include "client/route.h"
#include "server/server.h"
#include "wire/error.h"

namespace muster::agent {
namespace {

// How this host's processes reach their coordinator.
struct Way {
  std::unique_ptr<server::Server> server;  // If it is in this process.
  std::unique_ptr<Relay> relay;            // Unless that is private.
  wire::Endpoint remote;

  wire::Endpoint local() const {
    return relay != nullptr ? relay->endpoint() : server->endpoint();
  }
};

absl::StatusOr<Way> FindWay(LaunchOptions& options) {
  Way way;
  server::ServerOptions embedded{.core = options.timing};
  embedded.core.embedded = true;
  if (options.coordinator.empty() && !options.endpoint) {
    embedded.listen = NewLocalEndpoint();
    MUSTER_ASSIGN_OR_RETURN(way.server, server::Server::Start(embedded));
    return way;
  }
  MUSTER_ASSIGN_OR_RETURN(
      internal::Address address,
      internal::Address::Parse(
          options.endpoint ? options.endpoint->ToString() : options.coordinator,
          options.credential, options.insecure));
  if (options.endpoint) {
    if (address.security && address.security->issued) {
      return wire::Invalid("the credential in ", address.security->source,
                           " is for a shared daemon; give --coordinator, or "
                           "one from `muster credential new`");
    }
    embedded.security = address.security;
    embedded.listen = *options.endpoint;
    // Node 0 hosts as under torchrun.
    way.server = Embed(embedded, /*insist=*/options.host_rank == 0);
    if (way.server != nullptr) {
      options.host_rank = options.host_rank.value_or(0);
    }
  }
  way.remote = address.endpoints[0];
  MUSTER_ASSIGN_OR_RETURN(way.relay,
                          Relay::Start(std::move(address), /*shared=*/true));
  return way;
}

sigset_t BlockSignals(const LaunchOptions& options) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGUSR1, SIGUSR2, SIGPIPE}) {
    sigaddset(&signals, number);
  }
  for (const int number : options.stop_signals) {
    // Under nohup, a hang-up stays ignored.
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (number != SIGHUP || action.sa_handler != SIG_IGN) {
      sigaddset(&signals, number);
    }
  }
  signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

class Launcher {
 public:
  Launcher(const LaunchOptions& options, const sigset_t& signals, Way way,
           std::string log_folder)
      : options_(options),
        signals_(signals),
        way_(std::move(way)),
        log_folder_(std::move(log_folder)),
        workers_(options, *output_, way_.local(), log_folder_),
        host_(options, workers_, *output_, way_.local(), [this] {
          return way_.remote.host.empty()
                     ? ""
                     : internal::AddressTowards(way_.remote);
        }) {}

  int Run() {
    if (KeepsLogs(options_.logs)) output_->Log("logs are in " + log_folder_);
    absl::Status result;
    std::atomic<bool> done = false;
    std::thread control([&] {
      result = host_.Run();
      done = true;
      WakeMainThread();
    });
    for (Instant next = kNever;
         !done && (stopped_by_ == 0 || workers_.state().running);
         next = workers_.Tend()) {
      AwaitSignal(next);
    }
    if (stopped_by_ != 0) {
      // The other thread may be in a join, which cannot be cancelled.
      host_.Abandon(absl::CancelledError("it got " + SignalName(stopped_by_)));
      Finish();
      _exit(128 + stopped_by_);
    }
    control.join();
    if (!result.ok()) {
      output_->Log(
          absl::StrCat("the job failed; the first cause: ", result.message()));
    }
    Finish();
    return result.ok() ? 0 : 1;
  }

 private:
  void AwaitSignal(Instant deadline) {
    const timespec wait = absl::ToTimespec(std::clamp(
        deadline - MonotonicNow(), absl::ZeroDuration(), absl::Hours(1)));
    const int number = sigtimedwait(&signals_, nullptr, &wait);
    if (number == SIGINT && stopped_by_ == SIGINT) {
      workers_.Signal(SIGKILL);
      leave_by_ = -kNever;
    } else if (options_.stop_signals.contains(number)) {
      stopped_by_ = number;
      leave_by_ =
          std::min(leave_by_, MonotonicNow() + options_.shutdown_timeout);
      host_.Silence();
      workers_.Close(number);
    } else if (number == SIGUSR1 || number == SIGUSR2) {
      workers_.Signal(number);
    }
  }

  void Finish() {
    if (!KeepsLogs(options_.logs)) {
      std::error_code ignored;
      std::filesystem::remove_all(log_folder_, ignored);
    }
    // Those who only wait to join may be waiting for this host's next launcher.
    const Instant complain_at = MonotonicNow() + absl::Seconds(3);
    for (bool told = false; way_.relay != nullptr && way_.server != nullptr &&
                            way_.server->HasRanks() &&
                            MonotonicNow() < leave_by_;) {
      if (MonotonicNow() > complain_at && !std::exchange(told, true)) {
        output_->Log(
            "this launcher stays while other hosts use its coordinator");
      }
      AwaitSignal(MonotonicNow() + absl::Milliseconds(10));
    }
    // A reader that is stuck holds up the launcher, but not beyond a signal's
    // grace.
    std::atomic<bool> written = false;
    const std::jthread writer([&] {
      output_->Finish();
      written = true;
      WakeMainThread();
    });
    const Instant earliest = MonotonicNow() + absl::Seconds(1);
    while (!written) {
      const Instant deadline = std::max(leave_by_, earliest);
      if (MonotonicNow() >= deadline) _exit(128 + stopped_by_);
      AwaitSignal(deadline);
    }
  }

  const LaunchOptions& options_;
  const sigset_t signals_;
  const Way way_;
  const std::string log_folder_;
  const std::unique_ptr<Output> output_ = Output::Start();
  Workers workers_;
  Host host_;
  int stopped_by_ = 0;
  Instant leave_by_ = kNever;
};

}  // namespace

absl::StatusOr<int> Launch(LaunchOptions options) {
  // Or a pipe could become a standard stream that the caller has closed.
  int fd = 0;
  do {
    fd = open("/dev/null", O_RDWR);
  } while (fd >= 0 && fd <= STDERR_FILENO);
  close(fd);
  const sigset_t signals = BlockSignals(options);
  MUSTER_ASSIGN_OR_RETURN(Way way, FindWay(options));
  MUSTER_ASSIGN_OR_RETURN(std::string log_folder, MakeLogFolder(options));
  return Launcher(options, signals, std::move(way), std::move(log_folder))
      .Run();
}

}  // namespace muster::agent
