// What live members have got done: who is behind, who is slow, and whether the
// ranks of a communicator have made the same calls. None of it is journaled.
#ifndef MUSTER_SERVER_CORE_PROGRESS_H_
#define MUSTER_SERVER_CORE_PROGRESS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

void RecordProgress(const State& state, Member& member,
                    const v1::Progress& progress);

// Notes that the member will make no more calls in one group, or in any.
void FinishPositions(const State& state, Member& member,
                     const v1::Release& release);
void FinishPositions(Member& member);

// Compares the members' progress. Call it twice a heartbeat. It may fail
// groups, and evict members if the job asked for that.
void ReviewProgress(State& state, Job& job);

absl::Status HandleDispute(State& state, Member& member, v1::Request& request);

struct Lag {
  int world_rank;
  std::string call;
  absl::Duration duration;
};

// The ranks that others have waited on for over a heartbeat and that are not
// waiting themselves, the longest first.
std::vector<Lag> FindLags(State& state, const Job& job);

bool IsPersistentlySlow(const Pace& pace);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_PROGRESS_H_
