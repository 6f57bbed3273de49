#include "server/core/progress.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/blame.h"
#include "server/core/config.h"
#include "server/core/describe.h"
#include "server/core/groups.h"
#include "server/core/liveness.h"
#include "server/core/membership.h"
#include "server/core/replies.h"
#include "server/core/rounds.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;

constexpr size_t kMostDevices = 64;
constexpr size_t kMostProbes = 8;

// A rank is slow in a window if the median rank waited this much more of it.
constexpr double kSlowShare = 0.2;
constexpr int kHeartbeatsInWindow = 3;
constexpr int kWindowsToBeSlow = 3;

// Returns the position, or null if the mark is not one that the member may set.
Position* Update(const State& state, Member& member, const v1::Mark& mark) {
  Job& job = *member.job;
  Positions* positions = &job.reported;
  uint32_t key = member.rank;
  if (mark.group() != wire::kJobScope) {
    if (!member.groups.contains(mark.group())) return nullptr;
    Group& group = job.groups.at(mark.group());
    const size_t most = kMostDevices * group.world_ranks.size();
    if (mark.rank() >= most || mark.traffic().size() > most) return nullptr;
    positions = &group.positions;
    key = mark.rank();
    group.positions_changed = true;
  }
  Position& position = (*positions)[key];
  position.since = state.now - absl::Milliseconds(mark.age_ms());
  if (position.mark.count() != mark.count()) position.behind_since = kNever;
  position.mark = mark;
  position.mark.set_call(wire::Printable(mark.call(), wire::kMaxName));
  position.world_rank = member.rank;
  job.paces[member.rank].reporting = true;
  return &position;
}

void NoteWhoIsBehind(const State& state, Positions& positions) {
  if (positions.empty()) return;
  const uint64_t lead = Leader(positions).mark.count();
  for (auto& [rank, position] : positions) {
    if (position.mark.count() < lead) {
      position.behind_since = std::min(position.behind_since, state.now);
    }
  }
}

// Publishes the lowest marks, as every rank that is further can check those.
void PublishProbes(State& state, const Job& job, const Group& group) {
  std::map<std::pair<uint64_t, uint64_t>, const v1::Mark*> lowest;
  for (const auto& [rank, position] : group.positions) {
    const v1::Mark& mark = position.mark;
    if (mark.digest() == 0) continue;
    lowest.emplace(std::pair(mark.count(), mark.digest()), &mark);
    if (lowest.size() > kMostProbes) lowest.erase(std::prev(lowest.end()));
  }
  if (lowest.size() < 2) return;
  v1::Notice notice;
  for (const auto& [key, mark] : lowest) {
    *notice.mutable_probes()->add_marks() = *mark;
  }
  NotifyGroup(state, job, group, std::move(notice));
}

void ReviewPace(const State& state, Job& job) {
  const absl::Duration window = state.now - job.window_start;
  if (window < kHeartbeatsInWindow * state.options.heartbeat) return;
  job.window_start = state.now;
  std::vector<absl::Duration> waits;
  waits.reserve(job.paces.size());
  for (const Pace& pace : job.paces) waits.push_back(pace.waited);
  const auto median = waits.begin() + std::ssize(waits) / 2;
  std::ranges::nth_element(waits, median);
  // Where one step outlasts a window, most windows see no wait end.
  if (*median == absl::ZeroDuration()) return;
  for (Pace& pace : job.paces) {
    pace.share =
        std::min(1.0, absl::FDivDuration(*median - pace.waited, window));
    pace.slow_windows = pace.share > kSlowShare ? pace.slow_windows + 1 : 0;
    pace.waited = absl::ZeroDuration();
  }
}

void EvictStuck(State& state, Job& job) {
  const absl::Duration limit =
      absl::Milliseconds(job.config().evict_stuck_ms());
  if (limit == absl::ZeroDuration() || state.now < AmnestyEnd(state, job)) {
    return;
  }
  for (const Lag& lag : FindLags(state, job)) {
    if (lag.duration < limit) break;
    RemoveDead(
        state, state.members.at(job.seats[lag.world_rank].member()),
        StrCat("was stuck: others waited ", wire::FormatDuration(lag.duration),
               " for it in ", lag.call));
  }
}

}  // namespace

void RecordProgress(const State& state, Member& member,
                    const v1::Progress& progress) {
  Job& job = *member.job;
  if (member.rank < 0 || progress.generation() != job.saved.generation()) {
    return;
  }
  for (const v1::Mark& mark : progress.marks()) Update(state, member, mark);
  job.paces[member.rank].waited += absl::Microseconds(progress.waited_us());
}

void FinishPositions(const State& state, Member& member,
                     const v1::Release& release) {
  for (const v1::Mark& mark : release.marks()) {
    if (Position* position = Update(state, member, mark)) {
      position->final = true;
    }
  }
}

void FinishPositions(Member& member) {
  for (const auto& [id, rank] : member.groups) {
    Positions& positions = member.job->groups.at(id).positions;
    // A member's ranks are contiguous, and none is below its rank in the group.
    for (auto it = positions.lower_bound(rank); it != positions.end(); ++it) {
      if (it->second.world_rank == member.rank) {
        it->second.final = true;
      } else if (it != positions.begin() &&
                 std::prev(it)->second.world_rank == member.rank) {
        break;
      }
    }
  }
}

void ReviewProgress(State& state, Job& job) {
  if (job.seats.empty() || !job.groups.at(wire::kWorld).failure.ok()) return;
  NoteWhoIsBehind(state, job.reported);
  for (auto& [id, group] : job.groups) {
    if (group.positions.empty() || !group.failure.ok()) continue;
    NoteWhoIsBehind(state, group.positions);
    if (absl::Status error = CheckAbsences(state, job, group); !error.ok()) {
      FailGroup(state, job, group, error);
    } else if (std::exchange(group.positions_changed, false)) {
      PublishProbes(state, job, group);
    }
  }
  ReviewPace(state, job);
  if (IsRunning(job)) EvictStuck(state, job);
}

absl::Status HandleDispute(State& state, Member& member, v1::Request& request) {
  v1::Dispute& dispute = *request.mutable_dispute();
  MUSTER_ASSIGN_OR_RETURN(
      const Place place,
      FindPlace(member, request.generation(), dispute.group()));
  Job& job = *member.job;
  Group& group = *place.group;
  auto other = group.positions.find(dispute.against());
  if (other == group.positions.end()) {
    return wire::Invalid("rank ", dispute.against(), " has published no mark");
  }
  if (group.dispute.pending() || !group.failure.ok()) return absl::OkStatus();

  // The other rank may be gone, or too slow to name the call.
  const absl::Status fallback =
      wire::Invalid("ranks disagree: the first ", other->second.mark.count(),
                    " calls of rank ", dispute.against(), ", which end near ",
                    other->second.mark.call(), ", are not those of rank ",
                    dispute.history().rank());
  group.dispute.Set(state.timers, state.now + state.options.heartbeat / 2,
                    [&state, &job, &group, fallback] {
                      FailGroup(state, job, group, fallback);
                    });
  v1::Notice notice;
  notice.set_generation(request.generation());
  notice.set_group(group.id);
  notice.mutable_challenge()->set_against(dispute.against());
  notice.mutable_challenge()->mutable_history()->Swap(
      dispute.mutable_history());
  Send(state, {{job.seats[other->second.world_rank].member(), 0}},
       NoticeResult(std::move(notice)));
  return absl::OkStatus();
}

std::vector<Lag> FindLags(State& state, const Job& job) {
  std::map<int, Lag> lags;
  absl::btree_set<int> waiting;
  const auto note = [&](int rank, Instant since, const auto& describe) {
    const absl::Duration duration = state.now - since;
    if (duration > state.options.heartbeat && duration > lags[rank].duration) {
      lags[rank] = {rank, describe(), duration};
    }
  };
  const auto scan = [&](const Positions& positions) {
    if (positions.empty()) return;
    const v1::Mark& lead = Leader(positions).mark;
    for (const auto& [key, position] : positions) {
      if (position.mark.unfinished()) waiting.insert(position.world_rank);
      note(position.world_rank, position.behind_since,
           [&] { return lead.call(); });
    }
  };
  scan(job.reported);
  for (const auto& [id, group] : job.groups) {
    if (!FailureOf(job, group).ok()) continue;
    scan(group.positions);
    for (const auto& [key, round] : group.rounds) {
      for (const auto& [rank, arrival] : round.arrivals) {
        waiting.insert(group.world_ranks[rank]);
      }
      for (const int rank : MissingFrom(group, round)) {
        note(group.world_ranks[rank], round.opened,
             [&] { return Describe(round.arrivals.begin()->second.arrive); });
      }
    }
  }
  std::vector<Lag> found;
  for (auto& [rank, lag] : lags) {
    if (!waiting.contains(rank) &&
        job.seats[rank].state() == Seat::STATE_PRESENT) {
      found.push_back(std::move(lag));
    }
  }
  std::ranges::stable_sort(found, std::greater(), &Lag::duration);
  return found;
}

bool IsPersistentlySlow(const Pace& pace) {
  return pace.slow_windows >= kWindowsToBeSlow;
}

}  // namespace muster::core
