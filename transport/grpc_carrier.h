// Links and operators' calls over gRPC. This header shows no gRPC type, as
// those are slow to compile.
#ifndef MUSTER_TRANSPORT_GRPC_CARRIER_H_
#define MUSTER_TRANSPORT_GRPC_CARRIER_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"

#include "transport/credential.h"
#include "transport/link.h"
#include "transport/operations.h"

namespace muster::transport {

// Each new connection reads the credential again, in case it was renewed. A
// dial may take up the connection of one that was closed unanswered.
std::unique_ptr<Dialer> NewGrpcDialer(Security security);

// Calls whichever of the daemons leads, and blocks: for about 5 seconds to find
// it among several, and 10 for its answer.
Operate DialOperations(const std::vector<wire::Endpoint>& endpoints,
                       const Security& security);

class GrpcListener : public Listener {
 public:
  // For later connections. Thread-safe.
  virtual absl::Status Renew(const Credential& credential) = 0;
};

// Also serves gRPC's health and reflection services. Fails if the address is in
// use, or is not this host's.
absl::StatusOr<std::unique_ptr<GrpcListener>> ListenGrpc(
    const wire::Endpoint& endpoint, const Security& security, Acceptor acceptor,
    OperateAs operate);

// Keeps gRPC's own diagnostics off standard error, unless GRPC_VERBOSITY is
// set. It affects the whole process, so only programs should call it.
void QuietGrpcLogs();

// Has gRPC do its I/O on the threads that wait for it, and not hand each
// message through a pool, unless GRPC_EXPERIMENTS is set. It affects the whole
// process: call it before any other use of gRPC, and before starting any
// thread.
void PollGrpcDirectly();

// Gives gRPC's pool, which makes the TLS handshakes, a low priority for the
// rest of the process's life. Otherwise a crowd that dials starves the open
// links until they dial too. Call it after PollGrpcDirectly, and before any
// other use of gRPC. It starts threads.
void PutHandshakesLast();

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_GRPC_CARRIER_H_
