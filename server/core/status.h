// Why a job is not moving.
#ifndef MUSTER_SERVER_CORE_STATUS_H_
#define MUSTER_SERVER_CORE_STATUS_H_

#include "muster/v1/operator.pb.h"
#include "server/core/state.h"

namespace muster::core {

// Takes time in proportion to the job. Only the map grows with it.
v1::JobStatus StatusOf(State& state, Job& job, bool with_map);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_STATUS_H_
