// `muster serve`.
#ifndef MUSTER_CLI_SERVE_H_
#define MUSTER_CLI_SERVE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/access.h"
#include "server/core/options.h"
#include "server/journal/etcd_client.h"

namespace muster::cli {

struct ServeFlags {
  core::Options core;
  std::vector<std::string> operators;
  // A folder, "none", or empty for the default folder.
  std::string state;
  server::EtcdAccess etcd;
  std::string etcd_prefix = "/muster";
  std::string http;
};

// Runs until SIGTERM or SIGINT, or until the journal fails. Call it before
// starting any thread.
absl::Status Serve(const Access& access, const ServeFlags& flags);

}  // namespace muster::cli

#endif  // MUSTER_CLI_SERVE_H_
