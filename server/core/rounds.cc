#include "server/core/rounds.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/core/describe.h"
#include "server/core/groups.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "server/core/verdicts.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;
using RoundIt = std::map<RoundKey, Round>::iterator;

constexpr size_t kMostFailedRounds = 4096;

size_t SizeOf(const Group& group, const Round& round) {
  return round.participants.empty() ? group.world_ranks.size()
                                    : round.participants.size();
}

bool TakesPart(const Round& round, int rank) {
  return round.participants.empty() ||
         std::ranges::binary_search(round.participants, rank);
}

bool SameCall(const v1::Arrive& a, const v1::Arrive& b) {
  return a.kind() == b.kind() && a.root() == b.root() &&
         a.label() == b.label() && a.step() == b.step() &&
         std::ranges::equal(a.ranks(), b.ranks());
}

// Returns the ranks of a subgroup, ascending.
absl::StatusOr<std::vector<int>> Participants(const v1::Arrive& arrive,
                                              const Place& place) {
  if (arrive.kind() != v1::Arrive::KIND_SUBGROUP) return std::vector<int>();
  std::vector<int> ranks(arrive.ranks().begin(), arrive.ranks().end());
  std::ranges::sort(ranks);
  const int size = static_cast<int>(place.group->world_ranks.size());
  if (!std::ranges::binary_search(ranks, place.rank)) {
    return wire::Invalid("rank ", place.rank, " called ", Describe(arrive),
                         ", which only the listed ranks may");
  }
  if (ranks.front() < 0 || ranks.back() >= size) {
    return wire::Invalid(Describe(arrive), " is out of range: ranks are 0 to ",
                         size - 1);
  }
  if (auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    return wire::Invalid(Describe(arrive), " lists rank ", *twice, " twice");
  }
  return ranks;
}

std::vector<Call> CallsOf(const Round& round) {
  std::vector<Call> calls;
  calls.reserve(round.arrivals.size());
  for (const auto& [rank, arrival] : round.arrivals) {
    calls.push_back(arrival.call);
  }
  return calls;
}

Record FailedRoundRecord(const Job& job, const Group& group,
                         const RoundKey& key) {
  Record record = NewRecord(job, group.id);
  record.mutable_failed_round()->set_scope(key.scope);
  record.mutable_failed_round()->set_index(key.index);
  return record;
}

// Fails a round, and keeps the verdict for those who have not arrived.
void Decide(State& state, Job& job, Group& group, RoundIt it,
            const absl::Status& error) {
  const auto node = group.rounds.extract(it);
  const Round& round = node.mapped();
  const absl::Cord result = ErrorResult(error);
  Record record = FailedRoundRecord(job, group, node.key());
  auto& saved = *record.mutable_failed_round();
  saved.set_size(SizeOf(group, round));
  saved.set_result(std::string(result));
  for (const auto& [rank, arrival] : round.arrivals) saved.add_told(rank);
  Commit(state, std::move(record));
  Answer(state, CallsOf(round), result, Keep::kYes);
  if (group.failed_rounds.size() > kMostFailedRounds) {
    FailGroup(state, job, group,
              wire::Annotate(StrCat("more than ", kMostFailedRounds,
                                    " rounds failed that some ranks never "
                                    "entered; the last: "),
                             error));
  }
}

absl::Status Absent(const Job& job, const Group& group, const Round& round,
                    int rank) {
  const Seat& seat = job.seats[group.world_ranks[rank]];
  return wire::WithMissing(
      absl::AbortedError(
          StrCat(Describe(round.arrivals.begin()->second.arrive), " needs ",
                 DescribeRank(job, group, rank), ", which ",
                 seat.state() == Seat::STATE_PRESENT ? "has released the group"
                                                     : seat.fate())),
      {rank});
}

absl::Status Mismatch(const Job& job, const Group& group, const Round& round,
                      int odd) {
  std::vector<int> others;
  for (const auto& [rank, arrival] : round.arrivals) {
    if (rank != odd) others.push_back(rank);
  }
  const auto called = [&](const std::vector<int>& ranks) {
    return StrCat(DescribeRanks(job, group, ranks), " called ",
                  Describe(round.arrivals.at(ranks.front()).arrive));
  };
  return wire::Invalid("ranks disagree: ", called(others), ", but ",
                       called({odd}));
}

absl::Status Expired(const Job& job, const Group& group, const Round& round,
                     int rank, const v1::GiveUp& give_up) {
  const std::vector<int> missing = MissingFrom(group, round);
  return wire::WithMissing(
      GaveUp(
          StrCat(Describe(round.arrivals.at(rank).arrive), " of rank ", rank),
          give_up,
          missing.empty()
              ? ""
              : StrCat("; missing: ", DescribeRanks(job, group, missing))),
      missing);
}

// Returns why the round must fail now that `rank` has arrived, if it must.
absl::Status Judge(const Job& job, const Group& group, const Round& round,
                   int rank, const v1::Request& request) {
  const v1::Arrive& arrive = round.arrivals.at(rank).arrive;
  // Any earlier arrival would have been failed when that rank left.
  if (round.arrivals.size() == 1) {
    for (const int gone : group.released) {
      if (TakesPart(round, gone)) return Absent(job, group, round, gone);
    }
  }
  const auto& other = round.arrivals.begin()->first != rank
                          ? *round.arrivals.begin()
                          : *round.arrivals.rbegin();
  if (!SameCall(arrive, other.second.arrive)) {
    return Mismatch(job, group, round, rank);
  }
  if (request.has_give_up()) {
    return Expired(job, group, round, rank, request.give_up());
  }
  absl::Status own = wire::FromProto(arrive.refusal());
  if (own.ok()) {
    own = wire::CheckArrival(arrive, rank, group.world_ranks.size());
  }
  if (own.ok()) {
    own =
        wire::CheckSize("the total of the round", round.bytes, wire::kMaxValue);
  }
  if (own.ok()) return own;
  return wire::Annotate(StrCat(Describe(arrive), " failed at ",
                               DescribeRank(job, group, rank), ": "),
                        own);
}

}  // namespace

absl::Status HandleArrive(State& state, Member& member, v1::Request& request) {
  Job& job = *member.job;
  v1::Arrive& arrive = *request.mutable_arrive();
  MUSTER_ASSIGN_OR_RETURN(
      const Place place,
      FindPlace(member, request.generation(), arrive.group()));
  MUSTER_ASSIGN_OR_RETURN(std::vector<int> participants,
                          Participants(arrive, place));
  Group& group = *place.group;
  const Call call{member.id(), request.number()};
  RoundKey key{absl::StrJoin(participants, ","), arrive.index()};

  if (auto failed = group.failed_rounds.find(key);
      failed != group.failed_rounds.end()) {
    Answer(state, {call}, failed->second.result, Keep::kYes);
    Record record = FailedRoundRecord(job, group, key);
    record.mutable_failed_round()->add_told(place.rank);
    Commit(state, std::move(record));
    return absl::OkStatus();
  }
  MUSTER_RETURN_IF_ERROR(FailureOf(job, group));

  auto [it, opened] = group.rounds.try_emplace(key);
  Round& round = it->second;
  if (opened) {
    round.participants = std::move(participants);
    round.opened = state.now;
  }
  const size_t bytes = arrive.ByteSizeLong();
  auto [entry, added] = round.arrivals.try_emplace(place.rank);
  if (!added) {
    return wire::Invalid("rank ", place.rank, " entered round ", key.index,
                         " twice");
  }
  for (const std::string& value : arrive.values()) round.bytes += value.size();
  entry->second = {call, std::move(arrive), state.now};
  Park(state, member, call.number,
       {.kind = Parked::Kind::kRound,
        .group = group.id,
        .round = std::move(key),
        .bytes = bytes});

  if (const absl::Status error = Judge(job, group, round, place.rank, request);
      !error.ok()) {
    Decide(state, job, group, it, error);
  } else if (round.arrivals.size() == SizeOf(group, round)) {
    auto node = group.rounds.extract(it);
    CompleteRound(state, job, group, node.mapped(), CallsOf(node.mapped()));
  }
  return absl::OkStatus();
}

void GiveUpRound(State& state, Member& member, const Parked& parked,
                 const v1::GiveUp& give_up) {
  Job& job = *member.job;
  Group& group = job.groups.at(parked.group);
  auto it = group.rounds.find(parked.round);
  Decide(state, job, group, it,
         Expired(job, group, it->second, member.groups.at(group.id), give_up));
}

void FailAllRounds(State& state, Group& group, const absl::Status& cause) {
  if (group.rounds.empty()) return;
  const absl::Cord result = ErrorResult(cause);
  for (const auto& [key, round] : std::exchange(group.rounds, {})) {
    Answer(state, CallsOf(round), result, Keep::kYes);
  }
}

void FailRoundsThatNeed(State& state, Job& job, Group& group, int rank) {
  // Decide() may fail the whole group, so no iterator is kept across it.
  auto it = group.rounds.begin();
  while (it != group.rounds.end()) {
    const RoundKey key = it->first;
    if (TakesPart(it->second, rank)) {
      Decide(state, job, group, it, Absent(job, group, it->second, rank));
    }
    it = group.rounds.upper_bound(key);
  }
}

std::vector<int> MissingFrom(const Group& group, const Round& round) {
  std::vector<int> missing;
  for (int i = 0; i < static_cast<int>(SizeOf(group, round)); ++i) {
    const int rank = round.participants.empty() ? i : round.participants[i];
    if (!round.arrivals.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

}  // namespace muster::core
