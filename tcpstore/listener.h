#ifndef MUSTER_TCPSTORE_LISTENER_H_
#define MUSTER_TCPSTORE_LISTENER_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/group.h"
#include "tcpstore/gate.h"
#include "wire/endpoint.h"

namespace muster::tcpstore {

// Serves a group's store to stock TCPStore clients, on
// transport::Loop::Shared(). They stay connected while the coordinator is away,
// and are closed if the group fails.
class Listener {
 public:
  using Log = std::function<void(std::string_view)>;

  // Port 0 picks one that is free, as is the next, which programs like to use.
  // `log` gets the reason for each client that is refused or closed. It and the
  // gate are called on that loop. Fails if it cannot listen.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(
      const wire::Endpoint& endpoint, Group group, Gate gate, Log log);

  // Closes the clients, and blocks until that is done.
  virtual ~Listener() = default;

  virtual int port() const = 0;
};

}  // namespace muster::tcpstore

#endif  // MUSTER_TCPSTORE_LISTENER_H_
