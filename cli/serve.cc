#include "cli/serve.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/http/http.h"
#include "server/journal/etcd.h"
#include "server/journal/sqlite.h"
#include "server/server.h"
#include "transport/grpc_carrier.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::cli {
namespace {

using absl::StrCat;

sigset_t PrepareProcess() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  signal(SIGXFSZ, SIG_IGN);  // The journal reports it.
  // Each client takes a descriptor.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return signals;
}

// `host` is for ":PORT".
absl::StatusOr<wire::Endpoint> ParseListen(const std::string& address,
                                           const char* host, int port) {
  const bool bare = address.starts_with(':') && !address.contains("::");
  return wire::ParseEndpoint(bare ? host + address : address, port);
}

// One for each host and port, as homes are often shared.
absl::StatusOr<std::string> DefaultState(const wire::Endpoint& endpoint) {
  std::string base = wire::GetEnv("XDG_STATE_HOME");
  if (base.empty()) {
    if (wire::GetEnv("HOME").empty()) {
      return absl::FailedPreconditionError(
          "HOME is not set, so give --state a folder, or none");
    }
    base = wire::GetEnv("HOME") + "/.local/state";
  }
  const std::string name =
      StrCat(wire::HostName(), "-",
             endpoint.is_unix() ? endpoint.path : StrCat(endpoint.port));
  return StrCat(base, "/muster/", absl::StrReplaceAll(name, {{"/", "_"}}));
}

// Each host makes a credential of its own unless it is given one, and workers
// would learn of that only at a failover. A CA's certificates may be for other
// names than the daemons know each other by, so they cannot be tried.
absl::Status CheckLeader(const transport::Security& security,
                         const std::string& address) {
  const auto endpoint = wire::ParseEndpoint(address);
  if (!endpoint.ok() || endpoint->is_unix() || (security && security->issued)) {
    return absl::OkStatus();
  }
  v1::OperatorRequest probe;
  probe.mutable_events()->set_after_unix_us(INT64_MAX);
  const absl::Status error =
      transport::DialOperations({*endpoint}, security)(probe).status();
  if (!absl::IsUnauthenticated(error)) return absl::OkStatus();
  return wire::Annotate(
      "the leader's workers could not follow to this daemon: ", error);
}

absl::Status ChooseStorage(const ServeFlags& flags,
                           server::ServerOptions& options) {
  using Opened = absl::StatusOr<std::unique_ptr<server::Storage>>;
  if (!flags.etcd.endpoints.empty()) {
    MUSTER_ASSIGN_OR_RETURN(const auto client,
                            server::EtcdClient::Create(flags.etcd));
    options.core.max_total_store_bytes = server::kMostStoreBytesOnEtcd;
    options.storage = [client, &flags, security = options.security](
                          wire::Endpoint endpoint) -> Opened {
      if (endpoint.host == "0.0.0.0" || endpoint.host == "::") {
        endpoint.host = wire::HostName();
      }
      return server::OpenEtcd(client, flags.etcd_prefix, endpoint.ToString(),
                              std::bind_front(CheckLeader, security));
    };
  } else if (absl::AsciiStrToLower(flags.state) != "none") {
    options.storage = [&flags](const wire::Endpoint& endpoint) -> Opened {
      MUSTER_ASSIGN_OR_RETURN(
          const std::string folder,
          flags.state.empty() ? DefaultState(endpoint) : flags.state);
      MUSTER_ASSIGN_OR_RETURN(auto storage, server::OpenSqlite(folder));
      wire::Log("the journal is in " + wire::Printable(folder));
      return storage;
    };
  }
  return absl::OkStatus();
}

void ExplainAccess(const server::ServerOptions& options) {
  if (options.listen.is_unix()) return;
  if (!options.security) {
    wire::Log(
        "insecure: whoever reaches the port can read and change every job");
  } else if (options.security->issued) {
    wire::Log("shared: each user needs a credential from the CA in " +
              options.security->source);
  } else {
    wire::Log("workers need the credential in " + options.security->source);
  }
}

// Takes up the credential's file whenever it has changed.
class Renewal {
 public:
  explicit Renewal(transport::Security security)
      : current_(std::move(security)) {}

  void Check(server::Server& server) {
    if (!current_ || current_->path.empty()) return;
    absl::StatusOr<transport::Credential> fresh =
        transport::ReadCredential(current_->path);
    if (fresh.ok()) fresh->source = current_->source;
    const bool changed = fresh.ok() && *fresh != *current_;
    const absl::Status error = changed ? server.Renew(*fresh) : fresh.status();
    if (std::exchange(told_, error) != error && !error.ok()) {
      wire::Log(StrCat("the old credential stays in use: ", error.message()));
    }
    if (!changed || !error.ok()) return;
    current_ = *std::move(fresh);
    wire::Log("reloaded the credential in " + current_->source);
  }

 private:
  transport::Security current_;
  absl::Status told_;
};

}  // namespace

absl::Status Serve(const Access& access, const ServeFlags& flags) {
  const sigset_t signals = PrepareProcess();
  transport::PutHandshakesLast();
  std::promise<absl::Status> failed;
  std::future<absl::Status> failure = failed.get_future();
  const auto has_failed = [&] {
    return failure.wait_for(std::chrono::seconds(0)) ==
           std::future_status::ready;
  };
  server::ServerOptions options{.operators = flags.operators,
                                .core = flags.core,
                                .log = wire::Log,
                                .on_failure = [&](const absl::Status& error) {
                                  failed.set_value(error);
                                  kill(getpid(), SIGTERM);
                                }};
  // As for other servers, ":PORT" is every interface.
  MUSTER_ASSIGN_OR_RETURN(
      options.listen,
      ParseListen(access.address.empty() ? "127.0.0.1" : access.address,
                  "0.0.0.0", wire::kDefaultPort));
  if (!options.listen.is_unix()) {
    MUSTER_ASSIGN_OR_RETURN(
        options.security,
        transport::LoadSecurity(access.credential, access.insecure));
  }
  if (!flags.operators.empty() &&
      !(options.security && options.security->issued)) {
    return wire::Invalid(
        "--operator needs a credential from a CA: see `muster credential issue "
        "--help`");
  }

  MUSTER_RETURN_IF_ERROR(ChooseStorage(flags, options));
  MUSTER_ASSIGN_OR_RETURN(const auto server, server::Server::Start(options));
  if (has_failed()) return failure.get();

  std::unique_ptr<server::Http> http;
  if (!flags.http.empty()) {
    constexpr int kHttpPort = 29451;
    const bool only_port = std::ranges::all_of(flags.http, absl::ascii_isdigit);
    MUSTER_ASSIGN_OR_RETURN(const wire::Endpoint endpoint,
                            ParseListen((only_port ? ":" : "") + flags.http,
                                        "127.0.0.1", kHttpPort));
    MUSTER_ASSIGN_OR_RETURN(http, server::Http::Start(endpoint, *server));
    wire::Log(
        StrCat("the page is at http://", http->endpoint().ToString(), "/"));
  }
  ExplainAccess(options);
  std::cout << "listening on " << server->endpoint().ToString() << "\n"
            << std::flush;

  Renewal renewal(options.security);
  const timespec interval{.tv_sec = 1};
  for (uint64_t second = 1; sigtimedwait(&signals, nullptr, &interval) < 0;
       ++second) {
    renewal.Check(*server);
    // Memory that ended jobs have freed goes back to the system.
    if (second % 5 == 0) malloc_trim(0);
  }
  return has_failed() ? failure.get() : absl::OkStatus();
}

}  // namespace muster::cli
