// Snapshot() of records.h.
#include <utility>

#include "server/core/records.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

void SnapshotStore(const Job& job, const Store& store,
                   std::vector<Record>& out) {
  store.data.Snapshot([&](KeyStore::Change change) {
    *out.emplace_back(NewRecord(job, store.group)).mutable_store() =
        std::move(change);
  });
}

void SnapshotMember(const Member& member, std::vector<Record>& out) {
  *out.emplace_back(NewRecord(*member.job)).mutable_member() = member.saved;
  auto& acknowledged = *out.emplace_back().mutable_acknowledged();
  acknowledged.set_member(member.id());
  for (const auto& [first, last] : member.acknowledged.ranges()) {
    acknowledged.add_bounds(first);
    acknowledged.add_bounds(last);
  }
}

void SnapshotResults(const Job& job, std::vector<Record>& out) {
  absl::flat_hash_map<const absl::Cord*, size_t> places;
  for (const auto& [order, member] : job.members) {
    for (const auto& [number, result] : member->results) {
      auto [place, added] = places.emplace(result.get(), out.size());
      if (added) out.emplace_back().mutable_result()->set_result(*result);
      auto& kept = *out[place->second].mutable_result();
      kept.add_members(member->id());
      kept.add_numbers(number);
    }
  }
}

void SnapshotGroup(const Job& job, const Group& group,
                   std::vector<Record>& out) {
  const auto add = [&]() -> Record& {
    return out.emplace_back(NewRecord(job, group.id));
  };
  if (group.id != wire::kWorld) {
    add().mutable_new_group()->mutable_world_ranks()->Add(
        group.world_ranks.begin(), group.world_ranks.end());
  }
  add().mutable_released()->mutable_ranks()->Add(group.released.begin(),
                                                 group.released.end());
  if (!group.failure.ok()) {
    *add().mutable_group_failed() = wire::ToProto(group.failure);
  }
  for (const auto& [key, round] : group.failed_rounds) {
    auto& saved = *add().mutable_failed_round();
    saved.set_scope(key.scope);
    saved.set_index(key.index);
    saved.set_size(round.size);
    saved.set_result(std::string(round.result));
    saved.mutable_told()->Add(round.told.begin(), round.told.end());
  }
  SnapshotStore(job, group.store, out);
}

}  // namespace

std::vector<Record> Snapshot(const State& state) {
  std::vector<Record> out;
  for (const MemberId id : state.tombstone_order) {
    auto& tombstone = *out.emplace_back().mutable_tombstone();
    tombstone.set_member(id);
    *tombstone.mutable_cause() = wire::ToProto(state.tombstones.at(id));
  }
  for (const auto& [name, job] : state.jobs) {
    *out.emplace_back(NewRecord(job)).mutable_job_state() = job.saved;
    for (const auto& [order, member] : job.members) {
      SnapshotMember(*member, out);
    }
    SnapshotResults(job, out);
    out.emplace_back(NewRecord(job))
        .mutable_generation()
        ->mutable_seats()
        ->Add(job.seats.begin(), job.seats.end());
    for (const auto& [id, group] : job.groups) SnapshotGroup(job, group, out);
    SnapshotStore(job, *job.store, out);
  }
  return out;
}

}  // namespace muster::core
