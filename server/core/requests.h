// Takes members' batches apart, and makes each request take effect once.
#ifndef MUSTER_SERVER_CORE_REQUESTS_H_
#define MUSTER_SERVER_CORE_REQUESTS_H_

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// Handles what precedes the batch's requests.
void BeginBatch(State& state, Link& link, const v1::Batch& batch);

// Handles one of the batch's requests, and may take its payload.
void HandleRequest(State& state, Link& link, const v1::Batch& batch,
                   v1::Request& request);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_REQUESTS_H_
