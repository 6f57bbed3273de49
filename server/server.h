#ifndef MUSTER_SERVER_SERVER_H_
#define MUSTER_SERVER_SERVER_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/operator.pb.h"
#include "server/core/options.h"
#include "server/journal/storage.h"
#include "transport/credential.h"
#include "wire/endpoint.h"

namespace muster::server {

struct ServerOptions {
  wire::Endpoint listen;
  // Not used on a Unix socket, where the kernel vouches for the caller. One
  // from a CA makes the daemon a shared one.
  transport::Security security;
  // On a shared daemon, who may see and change all jobs, besides its own name.
  std::vector<std::string> operators;
  core::Options core;
  // Opens the journal's storage, once the port is known. Empty for no journal.
  std::function<absl::StatusOr<std::unique_ptr<Storage>>(const wire::Endpoint&)>
      storage;

  // Neither may block or call the server, and either may be empty.
  // Gets a line when a job forms, fails or ends, and when the lead changes.
  std::function<void(std::string_view)> log;
  // Gets the error after which the server serves nobody.
  std::function<void(const absl::Status&)> on_failure;
};

// Counts since the server started.
struct Vitals {
  bool leading = false;
  size_t links = 0;
  uint64_t frames = 0;
  uint64_t commits = 0;
  absl::Duration committing;
  size_t journal_bytes = 0;
  std::array<uint64_t, v1::Event::Kind_ARRAYSIZE> events{};  // By kind.
};

// A running coordinator: the core, with a listener, a clock and a journal, on
// threads of its own. Thread-safe.
class Server {
 public:
  // Blocks until it leads or knows that it does not. Fails if it cannot listen
  // or open its storage; for a journal that it cannot read, see `on_failure`.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);

  // Tells the clients. Returns within about a second, or a lease on etcd.
  virtual ~Server() = default;

  virtual wire::Endpoint endpoint() const = 0;
  // Whether any member of any job holds a rank.
  virtual bool HasRanks() = 0;
  virtual Vitals vitals() = 0;

  // As an operator. Blocks for a commit; Unavailable unless this daemon leads.
  virtual absl::StatusOr<v1::OperatorResponse> Operate(
      const v1::OperatorRequest& request) = 0;

  // For later connections. It must be of the same kind as the first.
  virtual absl::Status Renew(const transport::Credential& credential) = 0;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_SERVER_H_
