#include "cli/operator.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/report.h"
#include "transport/grpc_carrier.h"
#include "transport/local_operations.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::cli {
namespace {

using absl::StrCat;
using transport::Operate;
using Response = absl::StatusOr<v1::OperatorResponse>;

absl::StatusOr<std::vector<Operate>> Find(const Access& access) {
  std::string address = access.address;
  if (address.empty()) address = wire::GetEnv("MUSTER_COORDINATOR");
  // A launcher gives its workers a socket of its own.
  const bool search = address.empty() ||
                      (access.address.empty() && address.starts_with("unix:@"));
  std::vector<Operate> found;
  if (search) found = transport::FindLocalCoordinators();
  MUSTER_ASSIGN_OR_RETURN(const auto endpoints,
                          wire::ParseEndpoints(search ? "127.0.0.1" : address));
  if (endpoints[0].is_unix()) {
    return wire::Invalid(
        "this command needs the HOST:PORT of a `muster serve`");
  }
  const auto security =
      transport::LoadSecurity(access.credential, access.insecure);
  if (found.empty()) {
    MUSTER_RETURN_IF_ERROR(security.status());
  }
  if (security.ok()) {
    found.push_back(transport::DialOperations(endpoints, *security));
  }
  return found;
}

// Puts the answers together. It is an error only if no coordinator has one.
Response AskAll(const std::vector<Operate>& coordinators,
                const v1::OperatorRequest& request) {
  Response all = absl::UnknownError("");
  for (const Operate& operate : coordinators) {
    Response one = operate(request);
    if (all.ok() && one.ok()) {
      const uint32_t drained = all->drain().members() + one->drain().members();

      all->MergeFrom(*one);
      if (all->has_drain()) all->mutable_drain()->set_members(drained);
    } else if (one.ok() || absl::IsUnknown(all.status())) {
      all = std::move(one);
    }
  }
  return all;
}

Response Ask(const Access& access, const std::string& job,
             const v1::OperatorRequest& request) {
  if (!job.empty()) {
    MUSTER_RETURN_IF_ERROR(wire::CheckName("the job's name", job));
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<Operate> coordinators, Find(access));
  if (coordinators.size() > 1 &&
      (request.has_evict() || request.has_cancel())) {
    v1::OperatorRequest probe;
    probe.mutable_status()->set_job(job);
    std::erase_if(coordinators,
                  [&](const Operate& each) { return !each(probe).ok(); });
    if (coordinators.empty()) {
      return absl::NotFoundError("there is no job " + wire::Quote(job));
    }
    if (coordinators.size() > 1) {
      return wire::Invalid(
          coordinators.size(), " coordinators on this host have a job ",
          wire::Quote(job),
          "; give --coordinator, or signal the launcher that you mean");
    }
  }
  return AskAll(coordinators, request);
}

// Runs `show` once or, to watch, every second.
absl::Status Repeat(bool watch, const auto& show) {
  for (absl::Status last;; absl::SleepFor(absl::Seconds(1))) {
    const absl::Status error = show();
    std::cout << std::flush;
    const bool may_pass =
        error.ok() || absl::IsUnavailable(error) || absl::IsNotFound(error);
    if (!watch || !may_pass) {
      return error;
    }
    if (std::exchange(last, error) != error && !error.ok()) {
      wire::Log(error.message());
    }
  }
}

}  // namespace

absl::Status ShowStatus(const Access& access, const OperatorFlags& flags) {
  v1::OperatorRequest request;
  request.mutable_status()->set_job(flags.job);
  return Repeat(flags.watch, [&]() -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(auto response, Ask(access, flags.job, request));
    std::ranges::stable_sort(*response.mutable_status()->mutable_jobs(), {},
                             &v1::JobStatus::name);
    if (flags.json) {
      std::cout << server::ToJson(response.status(), /*one_line=*/flags.watch);
      return absl::OkStatus();
    }
    if (flags.watch) {
      std::cout << (isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : "\n")
                << absl::FormatTime("%F %T\n", absl::Now(),
                                    absl::LocalTimeZone());
    }
    std::cout << server::Report(response.status());
    return absl::OkStatus();
  });
}

absl::Status ShowEvents(const Access& access, const OperatorFlags& flags) {
  v1::OperatorRequest request;
  v1::EventsRequest& wanted = *request.mutable_events();
  wanted.set_job(flags.job);
  return Repeat(flags.watch, [&]() -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(auto response, Ask(access, flags.job, request));
    auto& events = *response.mutable_events()->mutable_events();
    std::ranges::sort(events, {}, &v1::Event::unix_us);
    if (events.empty() && !flags.watch && !flags.json) {
      std::cout << "no events\n";
    }
    for (const v1::Event& event : events) {
      if (event.unix_us() == wanted.after_unix_us()) continue;
      wanted.set_after_unix_us(event.unix_us());
      std::cout << (flags.json
                        ? server::ToJson(event, /*one_line=*/true)
                        : StrCat(absl::FormatTime(
                                     "%F %R:%E3S",
                                     absl::FromUnixMicros(event.unix_us()),
                                     absl::LocalTimeZone()),
                                 "  ", wire::Printable(event.text()), "\n"));
    }
    return absl::OkStatus();
  });
}

absl::Status Drain(const Access& access, const OperatorFlags& flags) {
  const std::string host = flags.host.empty() ? wire::HostName() : flags.host;
  MUSTER_RETURN_IF_ERROR(wire::CheckName("the host's name", host));
  v1::OperatorRequest request;
  request.mutable_drain()->set_host(host);
  request.mutable_drain()->set_job(flags.job);
  MUSTER_ASSIGN_OR_RETURN(const auto response, Ask(access, flags.job, request));
  std::cout << "members on host " << host
            << " that depart at their next step: " << response.drain().members()
            << "\n";
  return absl::OkStatus();
}

absl::Status Evict(const Access& access, const OperatorFlags& flags) {
  if (!flags.host.empty()) {
    MUSTER_RETURN_IF_ERROR(wire::CheckName("the host's name", flags.host));
  }
  v1::OperatorRequest request;
  v1::EvictRequest& evict = *request.mutable_evict();
  evict.set_job(flags.job);
  evict.set_host(flags.host);
  evict.mutable_ranks()->Add(flags.ranks.begin(), flags.ranks.end());
  MUSTER_ASSIGN_OR_RETURN(const auto response, Ask(access, flags.job, request));
  std::cout << "members evicted: " << response.evict().members() << "\n";
  return absl::OkStatus();
}

absl::Status Cancel(const Access& access, const OperatorFlags& flags) {
  v1::OperatorRequest request;
  request.mutable_cancel()->set_job(flags.job);
  MUSTER_RETURN_IF_ERROR(Ask(access, flags.job, request).status());
  std::cout << "cancelled job " << wire::Quote(flags.job) << "\n";
  return absl::OkStatus();
}

}  // namespace muster::cli
