#ifndef MUSTER_AGENT_RELAY_H_
#define MUSTER_AGENT_RELAY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "client/connection.h"
#include "wire/endpoint.h"

namespace muster::agent {

// Carries the links of one host's processes, from a Unix socket, over one link
// to the coordinator. It keeps no requests: when its own link breaks it closes
// theirs, and they resend. It stands for their heartbeats, and tells the
// coordinator of each that closes or falls silent.
//
// It runs on threads of its own, and dials when its first client does.
class Relay {
 public:
  // Fails if it cannot listen. `shared` is as for transport::ListenUnix.
  static absl::StatusOr<std::unique_ptr<Relay>> Start(
      internal::Address coordinator, bool shared = false);

  // Closes all links, and blocks until that is done.
  virtual ~Relay() = default;

  virtual wire::Endpoint endpoint() const = 0;
};

// An abstract Unix socket that nobody else uses.
wire::Endpoint NewLocalEndpoint();

}  // namespace muster::agent

#endif  // MUSTER_AGENT_RELAY_H_
