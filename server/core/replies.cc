#include "server/core/replies.h"

#include <utility>

#include "server/core/records.h"
#include "wire/error.h"

namespace muster::core {

absl::Cord ErrorResult(const absl::Status& error) {
  v1::Result result;
  *result.mutable_error() = wire::ToProto(error);
  return result.SerializeAsCord();
}

absl::Cord NoticeResult(v1::Notice notice) {
  v1::Result result;
  *result.mutable_notice() = std::move(notice);
  return result.SerializeAsCord();
}

void Park(State& state, Member& member, uint64_t number, Parked parked) {
  parked.since = state.now;
  member.pinned_bytes += parked.bytes;
  member.parked.emplace(number, std::move(parked));
}

void Unpark(Member& member, uint64_t number) {
  auto parked = member.parked.find(number);
  if (parked == member.parked.end()) return;
  member.pinned_bytes -= parked->second.bytes;
  member.parked.erase(parked);
}

void Answer(State& state, absl::Span<const Call> calls,
            const absl::Cord& result, Keep keep) {
  for (const Call call : calls) {
    Member* member = state.FindMember(call.member);
    if (member != nullptr) Unpark(*member, call.number);
  }
  if (keep == Keep::kYes) KeepResult(state, calls, result);
  Send(state, calls, result);
}

void Send(State& state, absl::Span<const Call> calls,
          const absl::Cord& result) {
  absl::btree_map<LinkId, std::vector<Call>> shared;
  for (const Call& call : calls) {
    const Member* member = state.FindMember(call.member);
    if (member == nullptr || member->link == nullptr) continue;
    if (calls.size() == 1 || member->link->members.size() == 1) {
      SendOn(state, *member->link, {&call, 1}, result);
    } else {
      shared[member->link->id].push_back(call);
    }
  }
  for (const auto& [id, some] : shared) {
    SendOn(state, state.links.at(id), some, result);
  }
}

void SendOn(State& state, Link& link, absl::Span<const Call> calls,
            const absl::Cord& result) {
  link.outbox.Push(wire::EncodeReply(calls, result));
  state.MarkChanged(link);
}

}  // namespace muster::core
