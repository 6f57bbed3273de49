#include "server/core/operators.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/config.h"
#include "server/core/describe.h"
#include "server/core/membership.h"
#include "server/core/progress.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

constexpr int kMostEntries = 16;

absl::StatusOr<std::vector<Job*>> SelectJobs(State& state,
                                             const std::string& name) {
  std::vector<Job*> jobs;
  for (auto& [each, job] : state.jobs) {
    // Programs that never join leave the launchers' own job as the only one.
    const bool unused = job.launchers > 0 && job.seats.empty() &&
                        std::ssize(job.members) == job.launchers;
    if (!unused && (name.empty() || each == name ||
                    each == absl::StrCat(name, wire::kHostsSuffix))) {
      jobs.push_back(&job);
    }
  }
  if (jobs.empty() && !name.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no job ", wire::Quote(name)));
  }
  return jobs;
}

// Keeps the entries with the largest `key`.
template <typename Entries, typename Key>
void KeepWorst(Entries& entries, Key key) {
  std::stable_sort(
      entries.begin(), entries.end(),
      [&](const auto& a, const auto& b) { return key(a) > key(b); });
  while (entries.size() > kMostEntries) entries.RemoveLast();
}

void AddWaits(State& state, Job& job, v1::JobStatus& status) {
  struct Waiters {
    absl::btree_set<int> ranks;
    absl::btree_set<std::string> others;  // On whose behalf ranks wait.
    Instant since = kNever;
  };
  std::map<std::string, Waiters> by_call;
  const auto note = [&](std::string call, int rank, Instant since) {
    Waiters& waiters = by_call[std::move(call)];
    waiters.ranks.insert(rank);
    waiters.since = std::min(waiters.since, since);
    return &waiters;
  };
  for (const auto& [order, member] : job.members) {
    if (member->rank < 0) continue;
    for (const auto& [number, parked] : member->parked) {
      Group* group = job.FindGroup(parked.group);
      std::string call = "Rejoin()";
      std::string waiter;
      if (parked.kind == Parked::Kind::kRound) {
        call = Describe(
            group->rounds.at(parked.round).arrivals.begin()->second.arrive);
      } else if (parked.kind == Parked::Kind::kStore) {
        const Store& store = group != nullptr ? group->store : *job.store;
        const Store::Wait& wait = store.waits.at({member->id(), number});
        call = Describe(wait);
        waiter = wire::Printable(wait.op.waiter(), wire::kMaxName);
      }
      // A launcher's own calls would only hide those of its workers.
      if (waiter.empty() && job.name.ends_with(wire::kHostsSuffix)) continue;
      Waiters* waiters = note(std::move(call), member->rank, parked.since);
      if (!waiter.empty()) waiters->others.insert(waiter);
    }
  }
  for (const auto& [id, group] : job.groups) {
    for (const auto& [rank, position] : group.positions) {
      if (position.mark.unfinished() && !position.final && group.failure.ok()) {
        note(position.mark.call(), position.world_rank, position.since);
      }
    }
  }
  for (const auto& [call, waiters] : by_call) {
    v1::Waiting& waiting = *status.add_waiting();
    waiting.set_call(call);
    waiting.set_ranks(
        waiters.others.empty()
            ? wire::FormatRanks({waiters.ranks.begin(), waiters.ranks.end()})
            : wire::FormatList({waiters.others.begin(), waiters.others.end()},
                               waiters.others.size()));
    waiting.set_seconds(absl::ToDoubleSeconds(state.now - waiters.since));
  }
  KeepWorst(*status.mutable_waiting(), std::mem_fn(&v1::Waiting::seconds));
}

v1::JobStatus StatusOf(State& state, Job& job) {
  v1::JobStatus status;
  status.set_name(job.name);
  status.set_generation(job.saved.generation());
  status.set_size(job.seats.size());
  status.set_unranked(job.members.size() - job.seated - job.launchers);
  status.set_last_failure(job.saved.last_failure());
  if (!IsRunning(job)) status.set_forming(DescribeShortfall(job).text);
  AddWaits(state, job, status);
  if (job.name.ends_with(wire::kHostsSuffix)) return status;
  for (const Lag& lag : FindLags(state, job)) {
    if (status.behind_size() == kMostEntries) break;
    v1::Behind& behind = *status.add_behind();
    behind.set_rank(lag.world_rank);
    behind.set_host(job.seats[lag.world_rank].info().host());
    behind.set_call(lag.call);
    const Link* link =
        state.members.at(job.seats[lag.world_rank].member()).link;
    behind.set_silent(link == nullptr ||
                      state.now >
                          link->last_heard + 2 * state.options.heartbeat);
    behind.set_seconds(absl::ToDoubleSeconds(lag.duration));
  }
  for (size_t rank = 0; rank < job.paces.size(); ++rank) {
    if (!IsPersistentlySlow(job.paces[rank])) continue;
    v1::Slow& slow = *status.add_slow();
    slow.set_rank(rank);
    slow.set_host(job.seats[rank].info().host());
    slow.set_share(job.paces[rank].share);
  }
  KeepWorst(*status.mutable_slow(), std::mem_fn(&v1::Slow::share));
  return status;
}

}  // namespace

absl::StatusOr<v1::StatusResponse> HandleStatus(
    State& state, const v1::StatusRequest& request) {
  MUSTER_ASSIGN_OR_RETURN(const auto jobs, SelectJobs(state, request.job()));
  v1::StatusResponse response;
  for (Job* job : jobs) *response.add_jobs() = StatusOf(state, *job);
  return response;
}

absl::StatusOr<v1::DrainResponse> HandleDrain(State& state,
                                              const v1::DrainRequest& request) {
  MUSTER_ASSIGN_OR_RETURN(const auto jobs, SelectJobs(state, request.job()));
  std::vector<Member*> members;
  for (const Job* job : jobs) {
    for (const auto& [order, member] : job->members) {
      if (!member->is_launcher() && member->join().host() == request.host()) {
        members.push_back(member);
      }
    }
  }
  if (members.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no member is on host ", wire::Quote(request.host())));
  }
  for (Member* member : members) MarkDeparting(state, *member);
  v1::DrainResponse response;
  response.set_members(members.size());
  return response;
}

}  // namespace muster::core
