#include "server/core/blame.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/describe.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

using absl::StrCat;

// A rank that has finished cannot join a collective that another has begun.
absl::Status CheckCollectives(const Job& job, const Positions& positions) {
  const Position& leader = Leader(positions);
  for (const auto& [rank, position] : positions) {
    if (!position.final || position.mark.count() == leader.mark.count()) {
      continue;
    }
    return absl::AbortedError(StrCat(
        Describe(job.seats[position.world_rank]),
        " finished with the communicator after ", position.mark.count(),
        " calls, but ", Describe(job.seats[leader.world_rank]), " has made ",
        leader.mark.count(), " and is at ", leader.mark.call()));
  }
  return absl::OkStatus();
}

// Nor can it send or receive any more.
absl::Status CheckMessages(const Job& job, const Positions& positions) {
  for (const auto& [rank, position] : positions) {
    for (const auto& [peer, own] : position.mark.traffic()) {
      auto other = positions.find(peer);
      if (position.final || other == positions.end() || !other->second.final) {
        continue;
      }
      const auto& traffic = other->second.mark.traffic();
      auto it = traffic.find(rank);
      const v1::Traffic theirs =
          it == traffic.end() ? v1::Traffic() : it->second;
      const bool unsent = own.receives() > theirs.sends();
      if (!unsent && own.sends() <= theirs.receives()) continue;
      return absl::AbortedError(
          StrCat(Describe(job.seats[other->second.world_rank]),
                 " finished with the communicator without ",
                 unsent ? "sending a message to " : "receiving a message from ",
                 Describe(job.seats[position.world_rank])));
    }
  }
  return absl::OkStatus();
}

// The world ranks that have a position for which `wanted` is true.
absl::btree_set<int> RanksWhere(const Positions& positions,
                                const auto& wanted) {
  absl::btree_set<int> ranks;
  for (const auto& [key, position] : positions) {
    if (wanted(position)) ranks.insert(position.world_rank);
  }
  return ranks;
}

absl::Status Gone(const Job& job, int world_rank, std::string_view detail) {
  const Seat& seat = job.seats[world_rank];
  return wire::WithMissing(
      absl::AbortedError(StrCat(Describe(seat), " ",
                                seat.state() == Seat::STATE_PRESENT
                                    ? "has finished with the communicator"
                                    : seat.fate(),
                                detail)),
      {world_rank});
}

// A process that exits without leaving gives no last mark. What it has begun
// ends soon or never, so a call that lasts is taken to be waiting for it.
absl::Status CheckExits(const State& state, const Job& job,
                        const Group& group) {
  const Positions& positions = group.positions;
  const auto finished = RanksWhere(positions, std::mem_fn(&Position::final));
  absl::btree_set<int> exited;
  for (const int rank : group.released) {
    if (!finished.contains(group.world_ranks[rank])) {
      exited.insert(group.world_ranks[rank]);
    }
  }
  const auto world_rank_of = [&](uint32_t peer) {
    if (auto it = positions.find(peer); it != positions.end()) {
      return it->second.world_rank;
    }
    return peer < group.world_ranks.size() ? group.world_ranks[peer] : -1;
  };
  for (const auto& [key, position] : positions) {
    const v1::Mark& mark = position.mark;
    if (exited.empty() || !mark.unfinished() || position.final ||
        exited.contains(position.world_rank) ||
        state.now < std::max(position.since, group.last_release) +
                        2 * state.options.heartbeat) {
      continue;
    }
    int needed = mark.traffic().empty() ? *exited.begin() : -1;
    for (const auto& [peer, traffic] : mark.traffic()) {
      if (exited.contains(world_rank_of(peer))) {
        needed = std::max(needed, world_rank_of(peer));
      }
    }
    if (needed >= 0) {
      return Gone(job, needed, ", but is needed in " + mark.call());
    }
  }
  return absl::OkStatus();
}

absl::Status NameWhoIsBehind(const State& state, const Job& job,
                             const Group& group, int reporter,
                             const absl::Status& error) {
  const auto own = std::ranges::find(
      group.positions, reporter,
      [](const auto& entry) { return entry.second.world_rank; });
  // A send or a receive names its peer itself.
  if (own == group.positions.end() || !own->second.mark.traffic().empty()) {
    return error;
  }
  if (state.now < own->second.since + state.options.heartbeat) {
    return wire::Annotate("", error,
                          "; too soon for heartbeats to show who is behind");
  }
  const auto level = RanksWhere(group.positions, [&](const Position& position) {
    return position.mark.count() >= own->second.mark.count();
  });
  std::vector<int> behind;
  for (const int rank : group.world_ranks) {
    if (!level.contains(rank)) behind.push_back(rank);
  }
  if (behind.empty()) return error;
  std::ranges::sort(behind);
  return wire::WithMissing(
      wire::Annotate(
          "", error,
          StrCat("; behind at the last heartbeat: ",
                 DescribeRanks(job, job.groups.at(wire::kWorld), behind))),
      behind);
}

}  // namespace

const Position& Leader(const Positions& positions) {
  return std::ranges::max_element(
             positions, {},
             [](const auto& entry) { return entry.second.mark.count(); })
      ->second;
}

absl::Status CheckAbsences(const State& state, const Job& job,
                           const Group& group) {
  if (group.released.empty() || group.positions.empty()) {
    return absl::OkStatus();
  }
  MUSTER_RETURN_IF_ERROR(CheckCollectives(job, group.positions));
  MUSTER_RETURN_IF_ERROR(CheckMessages(job, group.positions));
  return CheckExits(state, job, group);
}

absl::Status ExplainFailure(const State& state, const Job& job,
                            const Group& group, int rank,
                            const absl::Status& error) {
  // A disagreement names its ranks itself.
  if (absl::IsInvalidArgument(error)) return error;
  MUSTER_RETURN_IF_ERROR(CheckAbsences(state, job, group));
  absl::Status located =
      wire::Annotate(StrCat(DescribeRank(job, group, rank), ": "), error);
  // A backend's broken connection, or a round of the builtin one.
  if ((absl::IsUnavailable(error) || absl::IsAborted(error)) &&
      !group.released.empty()) {
    return Gone(job, group.world_ranks[*group.released.begin()],
                StrCat("; then, at ", located.message()));
  }
  if (!absl::IsDeadlineExceeded(error)) return located;
  return NameWhoIsBehind(state, job, group, group.world_ranks[rank], located);
}

}  // namespace muster::core
