// Rounds: who has arrived, and the one verdict. verdicts.h makes the results of
// those that succeed.
#ifndef MUSTER_SERVER_CORE_ROUNDS_H_
#define MUSTER_SERVER_CORE_ROUNDS_H_

#include <vector>

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// Parks or answers the request, and may take its payload. If it returns an
// error instead, the request belongs to no round and the caller answers it.
absl::Status HandleArrive(State& state, Member& member, v1::Request& request);

// Fails the round in which the member's request is parked.
void GiveUpRound(State& state, Member& member, const Parked& parked,
                 const v1::GiveUp& give_up);

void FailAllRounds(State& state, Group& group, const absl::Status& cause);

// Fails the rounds in which `rank`, who is leaving the group, has a part.
void FailRoundsThatNeed(State& state, Job& job, Group& group, int rank);

// The ranks that have not arrived, ascending.
std::vector<int> MissingFrom(const Group& group, const Round& round);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_ROUNDS_H_
