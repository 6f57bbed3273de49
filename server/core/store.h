// Store requests: running them, and waking those that wait.
#ifndef MUSTER_SERVER_CORE_STORE_H_
#define MUSTER_SERVER_CORE_STORE_H_

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// Parks or answers the request, and may take its payload. If it returns an
// error instead, nothing has changed and the caller answers it.
absl::Status HandleStore(State& state, Member& member, v1::Request& request);

// Ends a parked request, which has had no effect.
void GiveUpStoreWait(State& state, Member& member, Call call, GroupId group,
                     const v1::GiveUp& give_up);

// Ends the waits that a failure affects. In the job's store, that leaves out
// watches, and members that are no longer in the generation.
void FailStoreWaits(State& state, Job& job, Store& store,
                    const absl::Status& cause);

// For a member whose link has closed, so that no item goes to one who may be
// dead. If it comes back, it sends its pops again.
void ForgetPops(Member& member);

// Ends the member's waits and watches in one store, and deletes its ephemeral
// keys there.
void DropFromStore(State& state, Member& member, Store& store);

// For a member that is being removed: the same in all its stores, but leaves
// its waits for the caller to answer.
void DropFromStores(State& state, Member& member);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_STORE_H_
