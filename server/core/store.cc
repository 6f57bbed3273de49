#include "server/core/store.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/describe.h"
#include "server/core/groups.h"
#include "server/core/reads.h"
#include "server/core/replies.h"
#include "server/core/store_ops.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using v1::StoreOp;

// Of the requests that wait, only a pop has an effect.
Keep KeepFor(const Store::Wait& wait) {
  return wait.op.kind() == StoreOp::KIND_POP ? Keep::kYes : Keep::kNo;
}

// Answers a request that has run.
void Conclude(State& state, Call call, const Store::Wait& wait, Keep keep,
              absl::StatusOr<absl::Cord> outcome) {
  const absl::Cord result =
      outcome.ok() ? *std::move(outcome) : ErrorResult(outcome.status());
  Answer(state, {call}, result, keep);
  // A watcher says where it has read to, so it can ask again.
  if (keep == Keep::kNo && wait.op.kind() != StoreOp::KIND_NEXT_CHANGES) {
    HoldRead(state.members.at(call.member), call.number, result);
  }
}

void AddWait(Store& store, Call call, Store::Wait wait) {
  store.by_event[wait.event].emplace(wait.order, call);
  store.waits.emplace(call, std::move(wait));
}

Store::Wait TakeWait(Store& store, Call call) {
  Store::Wait wait = std::move(store.waits.extract(call).mapped());
  auto it = store.by_event.find(wait.event);
  it->second.erase(wait.order);
  if (it->second.empty()) store.by_event.erase(it);
  return wait;
}

void EndWait(State& state, Store& store, Call call, const absl::Cord& result) {
  Answer(state, {call}, result, KeepFor(TakeWait(store, call)));
}

std::vector<Call> WaitsOf(const Store& store, MemberId member) {
  std::vector<Call> calls;
  for (auto it = store.waits.lower_bound({member, 0});
       it != store.waits.end() && it->first.member == member; ++it) {
    calls.push_back(it->first);
  }
  return calls;
}

// Runs the requests that wait for what `ops` has done, oldest first.
void Wake(State& state, Store& store, StoreOps& ops) {
  for (const Store::Event& event : std::exchange(ops.events(), {})) {
    for (auto it = store.by_event.find(event); it != store.by_event.end();
         it = store.by_event.find(event)) {
      const Call call = it->second.begin()->second;
      Store::Wait wait = TakeWait(store, call);
      if (auto outcome = ops.Run(call, wait)) {
        Conclude(state, call, wait, KeepFor(wait), *std::move(outcome));
        continue;
      }
      const bool used_up = wait.event == event;
      AddWait(store, call, std::move(wait));
      if (used_up) break;
    }
  }
}

// Whether the failure of the member's generation ends a wait in the job store.
bool EndsWithGeneration(const Member& member, const StoreOp& op) {
  return op.kind() != StoreOp::KIND_NEXT_CHANGES && member.rank >= 0 &&
         member.job->seats[member.rank].state() == Seat::STATE_PRESENT;
}

Store& StoreOf(Job& job, GroupId group) {
  return group == wire::kJobScope ? *job.store : job.groups.at(group).store;
}

absl::StatusOr<Store*> FindStore(Member& member, const v1::Request& request) {
  const GroupId id = request.store().group();
  if (id == wire::kJobScope) return &*member.job->store;
  MUSTER_ASSIGN_OR_RETURN(const Place place,
                          FindPlace(member, request.generation(), id));
  MUSTER_RETURN_IF_ERROR(FailureOf(*member.job, *place.group));
  return &place.group->store;
}

absl::Status Expired(const Job& job, const Store& store,
                     const Store::Wait& wait, const v1::GiveUp& give_up) {
  std::string detail;
  if (wait.op.keys_size() > 1) {
    std::vector<std::string> missing;
    for (const std::string& key : wait.op.keys()) {
      if (store.data.Find(key) == nullptr) missing.push_back(wire::Quote(key));
    }
    detail = "; missing: " + wire::FormatList(missing, missing.size());
  }
  auto group = job.groups.find(store.group);
  if (group != job.groups.end() && !group->second.released.empty()) {
    const auto& gone = group->second.released;
    absl::StrAppend(
        &detail, "; no longer here: ",
        DescribeRanks(job, group->second, {gone.begin(), gone.end()}));
  }
  return GaveUp(Describe(wait), give_up, detail);
}

void DropOwned(State& state, Member& member, Store& store) {
  StoreOps ops(state, *member.job, store);
  for (const uint64_t number : store.data.WatchesOf(member.id())) {
    ops.Unwatch({member.id(), number});
  }
  for (const std::string& key : store.data.KeysOwnedBy(member.id())) {
    ops.Erase(key);
  }
  Wake(state, store, ops);
}

}  // namespace

absl::Status HandleStore(State& state, Member& member, v1::Request& request) {
  Job& job = *member.job;
  if (request.has_give_up()) {
    return GaveUp("the store call", request.give_up(), " and had no effect");
  }
  MUSTER_RETURN_IF_ERROR(wire::CheckStoreOp(request.store()));
  MUSTER_ASSIGN_OR_RETURN(Store * store, FindStore(member, request));
  const Call call{member.id(), request.number()};
  const Keep keep = wire::HasEffect(request) ? Keep::kYes : Keep::kNo;
  Store::Wait wait{.op = std::move(*request.mutable_store())};
  StoreOps ops(state, job, *store);
  if (auto outcome = ops.Run(call, wait)) {
    Conclude(state, call, wait, keep, *std::move(outcome));
    Wake(state, *store, ops);
    return absl::OkStatus();
  }
  if (EndsWithGeneration(member, wait.op)) {
    MUSTER_RETURN_IF_ERROR(job.groups.at(wire::kWorld).failure);
  }
  Park(state, member, call.number,
       {.kind = Parked::Kind::kStore,
        .group = store->group,
        .bytes = wait.op.SpaceUsedLong()});
  wait.order = store->next_order++;
  AddWait(*store, call, std::move(wait));
  return absl::OkStatus();
}

void GiveUpStoreWait(State& state, Member& member, Call call, GroupId group,
                     const v1::GiveUp& give_up) {
  Job& job = *member.job;
  Store& store = StoreOf(job, group);
  EndWait(state, store, call,
          ErrorResult(Expired(job, store, store.waits.at(call), give_up)));
}

void FailStoreWaits(State& state, Job& job, Store& store,
                    const absl::Status& cause) {
  std::vector<Call> calls;
  for (const auto& [call, wait] : store.waits) {
    if (&store != &*job.store ||
        EndsWithGeneration(state.members.at(call.member), wait.op)) {
      calls.push_back(call);
    }
  }
  if (calls.empty()) return;
  const absl::Cord result = ErrorResult(cause);
  for (const Call call : calls) EndWait(state, store, call, result);
}

void ForgetPops(Member& member) {
  std::vector<uint64_t> pops;
  for (const auto& [number, parked] : member.parked) {
    if (parked.kind != Parked::Kind::kStore) continue;
    Store& store = StoreOf(*member.job, parked.group);
    const Call call{member.id(), number};
    if (store.waits.at(call).op.kind() != StoreOp::KIND_POP) continue;
    TakeWait(store, call);
    pops.push_back(number);
  }
  for (const uint64_t number : pops) Unpark(member, number);
}

void DropFromStore(State& state, Member& member, Store& store) {
  for (const Call call : WaitsOf(store, member.id())) {
    EndWait(state, store, call,
            ErrorResult(absl::FailedPreconditionError(
                "this member has left the store's group")));
  }
  DropOwned(state, member, store);
}

void DropFromStores(State& state, Member& member) {
  std::vector<Store*> stores = {&*member.job->store};
  for (const auto& [id, rank] : member.groups) {
    stores.push_back(&member.job->groups.at(id).store);
  }
  for (Store* store : stores) {
    for (const Call call : WaitsOf(*store, member.id())) TakeWait(*store, call);
    DropOwned(state, member, *store);
  }
}

}  // namespace muster::core
