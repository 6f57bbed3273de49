// Keeps a member's reads in order with its later calls.
//
// A read whose reply is lost with a link is sent again, and running it again
// would show what the member did afterwards. So its result is held in memory,
// and is journaled if a call with an effect follows before it is acknowledged.
#ifndef MUSTER_SERVER_CORE_READS_H_
#define MUSTER_SERVER_CORE_READS_H_

#include "absl/strings/cord.h"
#include "server/core/state.h"

namespace muster::core {

// Holds the result of a read that is being answered.
void HoldRead(Member& member, uint64_t number, const absl::Cord& result);

// Keeps what is held as the results of calls with an effect are kept.
void KeepReads(State& state, Member& member);

// Lets go of the oldest reads, as far as they have reached the member.
void DropReads(Member& member);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_READS_H_
