#ifndef MUSTER_SERVER_CORE_GENERATION_H_
#define MUSTER_SERVER_CORE_GENERATION_H_

#include "server/core/state.h"

namespace muster::core {

// Gives ranks to `size` of the job's ready members, and welcomes them. Every
// member of the last generation must be ready or gone.
void FormGeneration(State& state, Job& job, int size);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_GENERATION_H_
