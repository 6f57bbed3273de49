// Which link a member is on, and when a member that is not heard is dead.
#ifndef MUSTER_SERVER_CORE_LIVENESS_H_
#define MUSTER_SERVER_CORE_LIVENESS_H_

#include "server/core/state.h"

namespace muster::core {

// Starts to watch a new link for silence.
void WatchLink(State& state, Link& link);

// Puts the member on `link`, and off any other.
void Attach(State& state, Member& member, Link& link);
void Detach(State& state, Member& member);

// Detaches the members of a link that has closed, and gives them time to
// resume.
void HandleClosure(State& state, Link& link);

// The same for one member, whose link to a relay has closed.
void HandleAbsence(State& state, Member& member, absl::Duration silent_for);

// After a stall or a replay, the coordinator's view is stale: it judges nobody
// until reconnections have stopped for the silence timeout.
void GrantAmnesty(State& state, Job& job);
// The same for all jobs, until the reconnections of all have stopped.
void PardonAll(State& state);
Instant AmnestyEnd(const State& state, const Job& job);

// Gives a member that was replayed, and so has no link, time to resume.
void AwaitReturn(State& state, Member& member);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_LIVENESS_H_
