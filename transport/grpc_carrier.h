// Links and operators' calls over gRPC. This header shows no gRPC type, as
// those are slow to compile.
#ifndef MUSTER_TRANSPORT_GRPC_CARRIER_H_
#define MUSTER_TRANSPORT_GRPC_CARRIER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "muster/v1/operator.pb.h"
#include "transport/credential.h"
#include "transport/link.h"

namespace muster::transport {

// The service's unary methods. Implementations are thread-safe.
class Operations {
 public:
  virtual ~Operations() = default;
  virtual absl::StatusOr<v1::StatusResponse> Status(
      const v1::StatusRequest& request) = 0;
  virtual absl::StatusOr<v1::DrainResponse> Drain(
      const v1::DrainRequest& request) = 0;
};

std::unique_ptr<Dialer> NewGrpcDialer(Security security);

// Its calls block, for 10 seconds at most.
std::unique_ptr<Operations> DialOperations(const wire::Endpoint& endpoint,
                                           Security security);

// Also serves gRPC's health and reflection services. `operations` must outlive
// the listener. Fails if the address is in use, or is not this host's.
absl::StatusOr<std::unique_ptr<Listener>> ListenGrpc(
    const wire::Endpoint& endpoint, const Security& security, Acceptor acceptor,
    Operations& operations);

// Keeps gRPC's own diagnostics off standard error, unless GRPC_VERBOSITY is
// set. It affects the whole process, so only programs should call it.
void QuietGrpcLogs();

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_GRPC_CARRIER_H_
