#ifndef MUSTER_SERVER_SERVER_H_
#define MUSTER_SERVER_SERVER_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/core/options.h"
#include "server/journal.h"
#include "transport/credential.h"
#include "wire/endpoint.h"

namespace muster::server {

struct ServerOptions {
  wire::Endpoint listen;
  // Not used on a Unix socket, where the kernel vouches for the caller.
  transport::Security security;
  core::Options core;
  // Replayed, and then kept up. It must outlive the server. May be null.
  MemoryJournal* journal = nullptr;
  // Gets a line when a job forms, fails or ends. Must not block. May be empty.
  std::function<void(std::string_view)> log;
};

// A running coordinator: the core, with a listener and a clock, on threads of
// its own. Thread-safe.
class Server {
 public:
  // Fails if it cannot listen.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);

  // Tells the clients, and returns within about a second.
  virtual ~Server() = default;

  virtual wire::Endpoint endpoint() const = 0;
  // Whether any member of any job holds a rank.
  virtual bool HasRanks() = 0;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_SERVER_H_
