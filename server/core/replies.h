// Parking requests, and putting results and notices on members' links.
#ifndef MUSTER_SERVER_CORE_REPLIES_H_
#define MUSTER_SERVER_CORE_REPLIES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "server/core/state.h"

namespace muster::core {

// Whether a result is kept until it is acknowledged.
enum class Keep : bool { kNo, kYes };

// Encoded v1::Result messages.
absl::Cord ErrorResult(const absl::Status& error);
absl::Cord NoticeResult(v1::Notice notice);

// Notes that a request will be answered later.
void Park(State& state, Member& member, uint64_t number, Parked parked);

// Takes that back, without an answer.
void Unpark(Member& member, uint64_t number);

// Ends requests, parked or not, with one encoded result. Members that are gone
// are skipped, and those with no link get the result when they ask again.
void Answer(State& state, absl::Span<const Call> calls,
            const absl::Cord& result, Keep keep);

// Only sends: one copy of the result for each link. Number 0 is a notice.
void Send(State& state, absl::Span<const Call> calls, const absl::Cord& result);

// Sends on a given link, for callers that are not members.
void SendOn(State& state, Link& link, absl::Span<const Call> calls,
            const absl::Cord& result);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_REPLIES_H_
