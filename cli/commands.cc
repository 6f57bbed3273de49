#include "cli/commands.h"

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "google/protobuf/util/json_util.h"
#include "server/server.h"
#include "transport/grpc_carrier.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::cli {
namespace {

using absl::StrCat;

absl::StatusOr<std::unique_ptr<transport::Operations>> Dial(
    const Access& access) {
  std::string address = access.address;
  if (address.empty()) address = wire::GetEnv("MUSTER_COORDINATOR");
  if (address.empty()) address = "127.0.0.1";
  MUSTER_ASSIGN_OR_RETURN(const auto endpoints, wire::ParseEndpoints(address));
  if (endpoints[0].is_unix()) {
    return wire::Invalid(
        "this command needs the HOST:PORT of a `muster serve`");
  }
  MUSTER_ASSIGN_OR_RETURN(
      transport::Security security,
      transport::LoadSecurity(access.credential, access.insecure));
  return transport::DialOperations(endpoints[0], std::move(security));
}

std::string Seconds(double seconds) {
  return wire::FormatDuration(absl::Seconds(seconds));
}

void Print(const v1::JobStatus& job) {
  std::cout << "job " << wire::Quote(job.name()) << ": ";
  if (job.generation() == 0) {
    std::cout << "forming\n";
  } else if (!job.forming().empty()) {
    std::cout << "re-forming after generation " << job.generation() << "\n";
  } else {
    std::cout << "generation " << job.generation() << ", " << job.size()
              << " ranks, " << job.unranked() << " standing by\n";
  }
  const auto line = [](const auto&... parts) {
    std::cout << "  " << wire::Printable(StrCat(parts...)) << "\n";
  };
  if (!job.forming().empty()) line("forming: ", job.forming());
  for (const v1::Behind& behind : job.behind()) {
    line("behind: rank ", behind.rank(), " on host ", behind.host(),
         " has not reached ", behind.call(), " for ", Seconds(behind.seconds()),
         behind.silent() ? ", and sends no heartbeats" : "");
  }
  for (const v1::Waiting& waiting : job.waiting()) {
    line("waiting: ", waiting.ranks(), " in ", waiting.call(), " for ",
         Seconds(waiting.seconds()));
  }
  for (const v1::Slow& slow : job.slow()) {
    line("slow: rank ", slow.rank(), " on host ", slow.host(),
         absl::StrFormat(" keeps others waiting %.0f%% of the time",
                         100 * slow.share()));
  }
  if (!job.last_failure().empty()) line("last failure: ", job.last_failure());
}

}  // namespace

absl::Status Serve(const Access& access, const core::Options& options) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  // Each client takes a descriptor.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  server::ServerOptions server_options{.core = options, .log = wire::Log};
  // As for other servers, ":PORT" is every interface.
  const std::string address = access.address.starts_with(':') &&
                                      !absl::StrContains(access.address, "::")
                                  ? "0.0.0.0" + access.address
                                  : access.address;
  MUSTER_ASSIGN_OR_RETURN(server_options.listen, wire::ParseEndpoint(address));
  if (!server_options.listen.is_unix()) {
    MUSTER_ASSIGN_OR_RETURN(
        server_options.security,
        transport::LoadSecurity(access.credential, access.insecure));
  }
  MUSTER_ASSIGN_OR_RETURN(const auto server,
                          server::Server::Start(server_options));
  if (server_options.security) {
    wire::Log("workers need the credential in " +
              server_options.security->source);
  } else if (!server_options.listen.is_unix()) {
    wire::Log(
        "insecure: whoever reaches the port can read and change every job");
  }
  std::cout << "listening on " << server->endpoint().ToString() << "\n"
            << std::flush;
  // Memory that ended jobs have freed goes back to the system.
  const timespec interval{.tv_sec = 5};
  while (sigtimedwait(&signals, nullptr, &interval) < 0) malloc_trim(0);
  return absl::OkStatus();
}

absl::Status PrintStatus(const Access& access, const std::string& job,
                         bool json) {
  if (!job.empty()) {
    MUSTER_RETURN_IF_ERROR(wire::CheckName("the job's name", job));
  }
  MUSTER_ASSIGN_OR_RETURN(const auto coordinator, Dial(access));
  v1::StatusRequest request;
  request.set_job(job);
  MUSTER_ASSIGN_OR_RETURN(const v1::StatusResponse response,
                          coordinator->Status(request));
  if (json) {
    std::string text;
    MUSTER_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(
        response, &text,
        {.add_whitespace = true,
         .always_print_fields_with_no_presence = true,
         .preserve_proto_field_names = true}));
    std::cout << text;
    return absl::OkStatus();
  }
  if (response.jobs().empty()) std::cout << "no jobs\n";
  for (const v1::JobStatus& each : response.jobs()) Print(each);
  return absl::OkStatus();
}

absl::Status Drain(const Access& access, const std::string& host,
                   const std::string& job) {
  v1::DrainRequest request;
  const std::string name = host.empty() ? wire::HostName() : host;
  MUSTER_RETURN_IF_ERROR(wire::CheckName("the host's name", name));
  if (!job.empty()) {
    MUSTER_RETURN_IF_ERROR(wire::CheckName("the job's name", job));
  }
  request.set_host(name);
  request.set_job(job);
  MUSTER_ASSIGN_OR_RETURN(const auto coordinator, Dial(access));
  MUSTER_ASSIGN_OR_RETURN(const v1::DrainResponse response,
                          coordinator->Drain(request));
  std::cout << "members on host " << name
            << " that depart at their next step: " << response.members()
            << "\n";
  return absl::OkStatus();
}

absl::Status NewCredential(std::string path) {
  if (path.empty()) path = wire::GetEnv("MUSTER_CREDENTIAL");
  if (absl::StrContains(path, "-----BEGIN")) {
    return wire::Invalid(
        "MUSTER_CREDENTIAL already holds one; give a path for another");
  }
  if (path.empty()) {
    MUSTER_ASSIGN_OR_RETURN(path, transport::DefaultCredentialPath());
  }
  MUSTER_RETURN_IF_ERROR(transport::CreateCredential(path));
  std::cout << path << "\n";
  return absl::OkStatus();
}

}  // namespace muster::cli
