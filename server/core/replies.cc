#include "server/core/replies.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "google/protobuf/io/coded_stream.h"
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
  // Reply and the field around it are encoded by hand, so that `result` is
  // shared rather than copied. Each tag is a field's number and wire type.
  using Out = google::protobuf::io::CodedOutputStream;
  constexpr uint8_t kReplies = v1::ServerFrame::kRepliesFieldNumber << 3 | 2;
  constexpr uint8_t kMember = v1::Reply::kMembersFieldNumber << 3 | 1;
  constexpr uint8_t kNumber = v1::Reply::kNumbersFieldNumber << 3;
  constexpr uint8_t kResult = v1::Reply::kResultFieldNumber << 3 | 2;
  constexpr size_t kMostPerField = 11;

  size_t size = 1 + Out::VarintSize64(result.size()) + result.size();
  for (const Call call : calls) {
    size += 2 + sizeof(call.member) + Out::VarintSize64(call.number);
  }
  absl::InlinedVector<uint8_t, 4 * kMostPerField> head((2 + 2 * calls.size()) *
                                                       kMostPerField);
  uint8_t* end = head.data();
  *end++ = kReplies;
  end = Out::WriteVarint64ToArray(size, end);
  for (const Call call : calls) {
    *end++ = kMember;
    end = Out::WriteLittleEndian64ToArray(call.member, end);
    *end++ = kNumber;
    end = Out::WriteVarint64ToArray(call.number, end);
  }
  *end++ = kResult;
  end = Out::WriteVarint64ToArray(result.size(), end);

  absl::Cord message(std::string_view(
      reinterpret_cast<const char*>(head.data()), end - head.data()));
  message.Append(result);
  link.outbox.Push(std::move(message));
  state.MarkChanged(link);
}

}  // namespace muster::core
