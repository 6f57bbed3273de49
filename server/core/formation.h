// When generations form and jobs end.
#ifndef MUSTER_SERVER_CORE_FORMATION_H_
#define MUSTER_SERVER_CORE_FORMATION_H_

#include "server/core/state.h"

namespace muster::core {

// Acts on every job that was marked as changed. Call it after each event. It
// may destroy members and jobs, which is why handlers leave it for last.
void SettleJobs(State& state);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_FORMATION_H_
