// The operators' commands.
#ifndef MUSTER_SERVER_CORE_OPERATORS_H_
#define MUSTER_SERVER_CORE_OPERATORS_H_

#include "absl/status/statusor.h"
#include "muster/v1/operator.pb.h"
#include "server/core/state.h"

namespace muster::core {

// As Coordinator::Operate.
absl::StatusOr<v1::OperatorResponse> HandleOperator(
    State& state, const Caller& caller, const v1::OperatorRequest& request);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_OPERATORS_H_
