// Finding, from ranks' marks, who is the cause of a communicator's trouble.
#ifndef MUSTER_SERVER_CORE_BLAME_H_
#define MUSTER_SERVER_CORE_BLAME_H_

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// The position with the highest count. `positions` must not be empty.
const Position& Leader(const Positions& positions);

// Aborted if a call has begun that needs a rank which is no longer there.
absl::Status CheckAbsences(const State& state, const Job& job,
                           const Group& group);

// The cause to give for `error`, which `rank` of the group has reported.
absl::Status ExplainFailure(const State& state, const Job& job,
                            const Group& group, int rank,
                            const absl::Status& error);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_BLAME_H_
