#ifndef MUSTER_SERVER_CORE_VERDICTS_H_
#define MUSTER_SERVER_CORE_VERDICTS_H_

#include <vector>

#include "server/core/state.h"

namespace muster::core {

// Answers a round in which all have made the same, valid call, and takes its
// payloads. `calls` are the arrivals' calls in rank order.
void CompleteRound(State& state, Job& job, const Group& group, Round& round,
                   std::vector<Call> calls);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_VERDICTS_H_
