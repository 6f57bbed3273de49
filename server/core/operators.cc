#include "server/core/operators.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/access.h"
#include "server/core/groups.h"
#include "server/core/membership.h"
#include "server/core/records.h"
#include "server/core/status.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;
using Members = std::vector<Member*>;

std::string Who(const Caller& caller) {
  return caller.identity.empty()
             ? "an operator"
             : StrCat("user ", wire::Quote(caller.identity));
}

void LogAct(State& state, const Caller& caller, const Job& job,
            std::string_view act) {
  state.Log(job, v1::Event::KIND_OPERATOR,
            StrCat(Who(caller), " ", act, " job ", wire::Quote(job.name)));
}

// Does `act` to the members on the host, and counts the workers or, if none has
// joined, their launchers.
absl::StatusOr<size_t> OnHost(State& state, const Caller& caller,
                              const std::vector<Job*>& jobs,
                              const std::string& host, std::string_view verb,
                              const auto& act) {
  size_t workers = 0;
  size_t launchers = 0;
  for (const Job* job : jobs) {
    Members members;
    for (const auto& [order, member] : job->members) {
      if (!member->is_launcher() && member->join().host() == host) {
        members.push_back(member);
      }
    }
    if (members.empty()) continue;
    LogAct(state, caller, *job,
           StrCat(verb, " host ", wire::Quote(host), " in"));
    for (Member* member : members) act(*member);
    (job->name.ends_with(wire::kHostsSuffix) ? launchers : workers) +=
        members.size();
  }
  if (workers + launchers > 0) return workers > 0 ? workers : launchers;
  return absl::NotFoundError(
      StrCat("no member is on host ", wire::Quote(host)));
}

absl::Status Status(State& state, const Caller& caller,
                    const v1::StatusRequest& request,
                    v1::StatusResponse& response) {
  MUSTER_ASSIGN_OR_RETURN(
      const auto jobs,
      SelectJobs(state, caller, request.job(), Purpose::kRead));
  for (Job* job : jobs) {
    // Programs that never join leave the launchers' own job as the only one.
    const bool unused = job->launchers > 0 && job->seats.empty() &&
                        std::ssize(job->members) == job->launchers;
    if (!unused) *response.add_jobs() = StatusOf(state, *job, request.map());
  }
  return absl::OkStatus();
}

absl::Status Drain(State& state, const Caller& caller,
                   const v1::DrainRequest& request,
                   v1::DrainResponse& response) {
  MUSTER_ASSIGN_OR_RETURN(
      const auto jobs,
      SelectJobs(state, caller, request.job(), Purpose::kChange));
  MUSTER_ASSIGN_OR_RETURN(
      const size_t count,
      OnHost(state, caller, jobs, request.host(), "drained",
             [&](Member& member) { MarkDeparting(state, member); }));
  response.set_members(count);
  return absl::OkStatus();
}

absl::Status Evict(State& state, const Caller& caller,
                   const v1::EvictRequest& request,
                   v1::EvictResponse& response) {
  if (request.job().empty() ||
      request.ranks().empty() == request.host().empty()) {
    return wire::Invalid("an eviction needs a job, and either ranks or a host");
  }
  MUSTER_ASSIGN_OR_RETURN(
      const auto jobs,
      SelectJobs(state, caller, request.job(), Purpose::kChange));
  const auto evict = [&](Member& member) {
    RemoveDead(state, member, StrCat("was evicted by ", Who(caller)));
  };
  if (!request.host().empty()) {
    MUSTER_ASSIGN_OR_RETURN(
        const size_t count,
        OnHost(state, caller, jobs, request.host(), "evicted", evict));
    response.set_members(count);
    return absl::OkStatus();
  }
  const Job& job = *jobs.front();
  const absl::btree_set<uint32_t> ranks(request.ranks().begin(),
                                        request.ranks().end());
  Members members;
  for (const uint32_t rank : ranks) {
    Member* member = rank < job.seats.size()
                         ? state.FindMember(job.seats[rank].member())
                         : nullptr;
    if (member == nullptr) {
      return absl::NotFoundError(StrCat(
          "no member of job ", wire::Quote(job.name), " has rank ", rank,
          job.seats.empty() ? "; workers that do not join are evicted by host"
                            : ""));
    }
    members.push_back(member);
  }
  LogAct(state, caller, job,
         StrCat("evicted ", wire::FormatRanks({ranks.begin(), ranks.end()}),
                " in"));
  for (Member* member : members) evict(*member);
  response.set_members(members.size());
  return absl::OkStatus();
}

absl::Status Cancel(State& state, const Caller& caller,
                    const v1::CancelRequest& request,
                    v1::CancelResponse& response) {
  MUSTER_RETURN_IF_ERROR(wire::CheckName("the job's name", request.job()));
  MUSTER_ASSIGN_OR_RETURN(
      const auto jobs,
      SelectJobs(state, caller, request.job(), Purpose::kChange));
  const absl::Status cause = absl::FailedPreconditionError(StrCat(
      "job ", wire::Quote(request.job()), " was cancelled by ", Who(caller)));
  for (Job* job : jobs) {
    LogAct(state, caller, *job, "cancelled");
    // First, so that no wait blames the member that happens to go first.
    if (Group* world = job->FindGroup(wire::kWorld)) {
      FailGroup(state, *job, *world, cause);
    }
    response.set_members(response.members() + job->members.size() -
                         job->launchers);
    while (!job->members.empty()) {
      RemoveCleanly(state, *job->members.begin()->second, "was cancelled",
                    cause);
    }
    job->saved.set_finished(true);
    SaveJob(state, *job);
    state.MarkChanged(*job);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::OperatorResponse> HandleOperator(
    State& state, const Caller& caller, const v1::OperatorRequest& request) {
  v1::OperatorResponse response;
  absl::Status status =
      absl::UnimplementedError("the coordinator does not know this call");
  if (request.has_status()) {
    status =
        Status(state, caller, request.status(), *response.mutable_status());
  } else if (request.has_drain()) {
    status = Drain(state, caller, request.drain(), *response.mutable_drain());
  } else if (request.has_evict()) {
    status = Evict(state, caller, request.evict(), *response.mutable_evict());
  } else if (request.has_cancel()) {
    status =
        Cancel(state, caller, request.cancel(), *response.mutable_cancel());
  }
  MUSTER_RETURN_IF_ERROR(status);
  return response;
}

}  // namespace muster::core
