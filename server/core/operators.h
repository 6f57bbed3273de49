// The operators' commands.
#ifndef MUSTER_SERVER_CORE_OPERATORS_H_
#define MUSTER_SERVER_CORE_OPERATORS_H_

#include "absl/status/statusor.h"
#include "muster/v1/operator.pb.h"
#include "server/core/state.h"

namespace muster::core {

// NotFound if the request names a job that does not exist.
absl::StatusOr<v1::StatusResponse> HandleStatus(
    State& state, const v1::StatusRequest& request);

// NotFound if no member is on the host.
absl::StatusOr<v1::DrainResponse> HandleDrain(State& state,
                                              const v1::DrainRequest& request);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_OPERATORS_H_
