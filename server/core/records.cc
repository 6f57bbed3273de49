#include "server/core/records.h"

#include <utility>

#include "wire/error.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

constexpr size_t kMostTombstones = 1024;

Record& Journal(State& state, Record record = {}) {
  state.must_commit = true;
  return state.records.emplace_back(std::move(record));
}

bool IsGone(const Seat& seat) {
  return seat.state() == Seat::STATE_LEFT || seat.state() == Seat::STATE_DEAD;
}

// Adds a member to the indexes of its job, or with `sign` -1 takes it out.
void Index(State& state, Member& member, int sign) {
  Job& job = *member.job;
  const v1::Join& join = member.join();
  const auto update = [sign](auto& index, const auto& key, auto value) {
    if (sign > 0) {
      index.emplace(key, value);
      return;
    }
    auto it = index.lower_bound(key);
    while (it->second != value) ++it;
    index.erase(it);
  };
  update(job.members, member.saved.order(), &member);
  job.account->members += sign;
  if (join.has_rank()) update(job.stated_ranks, join.rank(), &member);
  if (join.has_slot()) {
    update(state.slot_members,
           SlotId{join.slot().launcher(), join.slot().index()}, member.id());
    job.slotted += sign;
  }
  if (member.is_launcher()) job.launchers += sign;
  job.slots += sign * int64_t{join.slots()};
  for (const auto& [index, exit] : member.saved.exits()) {
    if (!exit.restarting()) job.slots_ended += sign;
  }
  if (member.rank >= 0 && member.saved.departing()) {
    sign > 0 ? (void)job.departing.insert(member.rank)
             : (void)job.departing.erase(member.rank);
  }
}

void ApplyMember(State& state, Job& job, journal::v1::MemberState saved) {
  auto [it, added] = state.members.try_emplace(saved.id());
  Member& member = it->second;
  if (!added) Index(state, member, -1);
  member.saved = std::move(saved);
  member.job = &job;
  Index(state, member, 1);
}

void ApplyTombstone(State& state, const journal::v1::Tombstone& tombstone) {
  if (Member* member = state.FindMember(tombstone.member())) {
    Index(state, *member, -1);
    if (member->rank >= 0) --member->job->seated;
    state.members.erase(tombstone.member());
  }
  state.tombstones[tombstone.member()] = wire::FromProto(tombstone.cause());
  state.tombstone_order.push_back(tombstone.member());
  if (state.tombstone_order.size() > kMostTombstones) {
    state.tombstones.erase(state.tombstone_order.front());
    state.tombstone_order.pop_front();
  }
}

void AddGroup(State& state, Job& job, GroupId id, std::vector<int> ranks) {
  Group& group = job.groups.try_emplace(id, id, job.stored).first->second;
  group.world_ranks = std::move(ranks);
  int rank = 0;
  for (const int world_rank : group.world_ranks) {
    const Seat& seat = job.seats[world_rank];
    if (!IsGone(seat)) state.members.at(seat.member()).groups[id] = rank;
    ++rank;
  }
}

void ApplyGeneration(State& state, Job& job, std::vector<Seat> seats) {
  for (const auto& [order, member] : job.members) {
    member->rank = -1;
    member->groups.clear();
  }
  job.groups.clear();
  job.departing.clear();
  job.reported.clear();
  job.seats = std::move(seats);
  job.paces.assign(job.seats.size(), {});
  job.present = job.seated = 0;
  std::vector<int> ranks;
  for (const Seat& seat : job.seats) {
    ranks.push_back(static_cast<int>(ranks.size()));
    if (IsGone(seat)) continue;
    Member& member = state.members.at(seat.member());
    member.rank = ranks.back();
    if (member.saved.departing()) job.departing.insert(member.rank);
    ++job.seated;
    if (seat.state() == Seat::STATE_PRESENT) ++job.present;
  }
  if (!ranks.empty()) AddGroup(state, job, wire::kWorld, std::move(ranks));
}

void ApplyReleased(State& state, Job& job, Group& group,
                   const journal::v1::Released& released) {
  for (const uint32_t rank : released.ranks()) {
    group.released.insert(static_cast<int>(rank));
    const Seat& seat = job.seats[group.world_ranks[rank]];
    if (Member* member = state.FindMember(seat.member())) {
      member->groups.erase(group.id);
    }
  }
  // The world stays, as it holds the generation's failure.
  if (group.id != wire::kWorld &&
      group.released.size() == group.world_ranks.size()) {
    job.groups.erase(GroupId{group.id});
  }
}

void ApplyFailedRound(Group& group, const journal::v1::FailedRound& saved) {
  auto [it, added] =
      group.failed_rounds.try_emplace({saved.scope(), saved.index()});
  FailedRound& round = it->second;
  if (added) {
    round.result = saved.result();
    round.size = saved.size();
  }
  round.told.insert(saved.told().begin(), saved.told().end());
  if (round.told.size() >= round.size) group.failed_rounds.erase(it);
}

void ApplyResult(Member& member, uint64_t number,
                 const std::shared_ptr<const absl::Cord>& result) {
  member.results.emplace_hint(member.results.end(), number, result);
  member.pinned_bytes += result->size();
}

void ApplyAcknowledged(Member& member, uint64_t first, uint64_t last) {
  member.acknowledged.Add(first, last);
  auto begin = member.results.lower_bound(first);
  auto end = begin;
  for (; end != member.results.end() && end->first <= last; ++end) {
    member.pinned_bytes -= end->second->size();
  }
  member.results.erase(begin, end);
}

void ApplyToJob(State& state, Job& job, Record& record) {
  Group* group = job.FindGroup(record.group());
  switch (record.change_case()) {
    case Record::kJobReset:
      ApplyGeneration(state, job, {});
      job.store.emplace(wire::kJobScope, job.stored);
      if (record.job_reset().ended()) {
        --job.account->jobs;
        state.jobs.erase(record.job());
      }
      break;
    case Record::kGeneration: {
      auto& seats = *record.mutable_generation()->mutable_seats();
      ApplyGeneration(state, job,
                      {std::make_move_iterator(seats.begin()),
                       std::make_move_iterator(seats.end())});
      break;
    }
    case Record::kSeat: {
      Seat& seat = job.seats[record.seat().info().world_rank()];
      if (seat.state() == Seat::STATE_PRESENT) --job.present;
      seat = record.seat();
      break;
    }
    case Record::kMember:
      ApplyMember(state, job, std::move(*record.mutable_member()));
      break;
    case Record::kNewGroup: {
      const auto& ranks = record.new_group().world_ranks();
      AddGroup(state, job, record.group(), {ranks.begin(), ranks.end()});
      break;
    }
    case Record::kGroupFailed:
      group->failure = wire::FromProto(record.group_failed());
      break;
    case Record::kReleased:
      ApplyReleased(state, job, *group, record.released());
      break;
    case Record::kFailedRound:
      ApplyFailedRound(*group, record.failed_round());
      break;
    case Record::kStore:
      (group != nullptr ? group->store : *job.store).data.Apply(record.store());
      break;
    default:
      break;
  }
}

}  // namespace

Record NewRecord(const Job& job, GroupId group) {
  Record record;
  record.set_job(job.name);
  record.set_group(group);
  return record;
}

void Apply(State& state, Record& record) {
  switch (record.change_case()) {
    case Record::kJobState: {
      Job& job = state.jobs[record.job()];
      job.saved = std::move(*record.mutable_job_state());
      if (job.store) break;
      job.name = record.job();
      job.account = &state.accounts[job.saved.owner()];
      ++job.account->jobs;
      job.account->stored.parent = &state.stored;
      job.stored.parent = &job.account->stored;
      job.store.emplace(wire::kJobScope, job.stored);
      break;
    }
    case Record::kTombstone:
      ApplyTombstone(state, record.tombstone());
      break;
    case Record::kResult: {
      const auto result =
          std::make_shared<const absl::Cord>(record.result().result());
      for (int i = 0; i < record.result().members_size(); ++i) {
        ApplyResult(state.members.at(record.result().members(i)),
                    record.result().numbers(i), result);
      }
      break;
    }
    case Record::kAcknowledged: {
      const auto& bounds = record.acknowledged().bounds();
      for (int i = 0; i + 1 < bounds.size(); i += 2) {
        ApplyAcknowledged(state.members.at(record.acknowledged().member()),
                          bounds[i], bounds[i + 1]);
      }
      break;
    }
    default:
      ApplyToJob(state, state.jobs.at(record.job()), record);
  }
}

void Commit(State& state, Record record) {
  if (state.options.journaled) Journal(state, record);
  Apply(state, record);
}

void SaveJob(State& state, const Job& job) {
  if (!state.options.journaled) return;
  *Journal(state, NewRecord(job)).mutable_job_state() = job.saved;
}

void KeepResult(State& state, absl::Span<const Call> calls,
                const absl::Cord& result) {
  journal::v1::KeptResult* kept = nullptr;
  if (state.options.journaled) {
    kept = Journal(state).mutable_result();
    kept->set_result(result);
  }
  const auto shared = std::make_shared<const absl::Cord>(result);
  for (const Call call : calls) {
    Member* member = state.FindMember(call.member);
    if (member == nullptr) continue;
    ApplyResult(*member, call.number, shared);
    if (kept == nullptr) continue;
    kept->add_members(call.member);
    kept->add_numbers(call.number);
  }
}

void KeepAcknowledged(State& state, Member& member, uint64_t first,
                      uint64_t last) {
  ApplyAcknowledged(member, first, last);
  if (!state.options.journaled) return;
  auto& saved = *state.records.emplace_back().mutable_acknowledged();
  saved.set_member(member.id());
  saved.add_bounds(first);
  saved.add_bounds(last);
}

std::vector<Call> ChangeStore(State& state, const Job& job, Store& store,
                              const KeyStore::Change& change) {
  if (state.options.journaled) {
    *Journal(state, NewRecord(job, store.group)).mutable_store() = change;
  }
  return store.data.Apply(change);
}

}  // namespace muster::core
