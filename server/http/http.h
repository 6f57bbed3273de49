#ifndef MUSTER_SERVER_HTTP_HTTP_H_
#define MUSTER_SERVER_HTTP_HTTP_H_

#include <memory>

#include "absl/status/statusor.h"
#include "server/server.h"

namespace muster::server {

// A coordinator's page, metrics and health check, on threads of their own. They
// change nothing, ask for no credential, and show all jobs.
class Http {
 public:
  // `server` must outlive the result. Fails if it cannot listen.
  static absl::StatusOr<std::unique_ptr<Http>> Start(wire::Endpoint endpoint,
                                                     Server& server);

  // Blocks until the requests under way have ended.
  virtual ~Http() = default;

  virtual wire::Endpoint endpoint() const = 0;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_HTTP_HTTP_H_
