// Links over a Unix socket: each frame follows its length, as four bytes in the
// host's order. Each end talks only to a process of the same user.
#ifndef MUSTER_TRANSPORT_UNIX_CARRIER_H_
#define MUSTER_TRANSPORT_UNIX_CARRIER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "transport/link.h"

namespace muster::transport {

std::unique_ptr<Dialer> NewUnixDialer();

// Fails if the path is in use.
absl::StatusOr<std::unique_ptr<Listener>> ListenUnix(
    const wire::Endpoint& endpoint, Acceptor acceptor);

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_UNIX_CARRIER_H_
