// Operators' calls, whatever carries them. Each blocks, and is thread-safe.
#ifndef MUSTER_TRANSPORT_OPERATIONS_H_
#define MUSTER_TRANSPORT_OPERATIONS_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/v1/operator.pb.h"

namespace muster::transport {

using Operate = std::function<absl::StatusOr<v1::OperatorResponse>(
    const v1::OperatorRequest&)>;

// On a server's side, with the caller's name as in Link::PeerName.
using OperateAs = std::function<absl::StatusOr<v1::OperatorResponse>(
    const std::string& peer, const v1::OperatorRequest&)>;

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_OPERATIONS_H_
