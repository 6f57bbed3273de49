// Links over a Unix socket: each frame follows its length, as four bytes in the
// host's order. Each end talks only to a process of the same user.
#ifndef MUSTER_TRANSPORT_UNIX_CARRIER_H_
#define MUSTER_TRANSPORT_UNIX_CARRIER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "transport/link.h"

namespace muster::transport {

// It has one link at a time.
std::unique_ptr<Dialer> NewUnixDialer();

// Fails if the path is in use. A `shared` one runs on Loop::Shared(), and this
// process's own dialers reach it in memory.
absl::StatusOr<std::unique_ptr<Listener>> ListenUnix(
    const wire::Endpoint& endpoint, Acceptor acceptor, bool shared = false);

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_UNIX_CARRIER_H_
