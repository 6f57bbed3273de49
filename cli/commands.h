// The subcommands of `muster`. They block, and write to standard output.
#ifndef MUSTER_CLI_COMMANDS_H_
#define MUSTER_CLI_COMMANDS_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/core/options.h"

namespace muster::cli {

// The address to listen on or to dial, and the credential for it.
struct Access {
  std::string address;
  std::string credential;
  std::optional<bool> insecure;
};

// Runs until SIGTERM or SIGINT. Call it before starting any thread.
absl::Status Serve(const Access& access, const core::Options& options);

absl::Status PrintStatus(const Access& access, const std::string& job,
                         bool json);

absl::Status Drain(const Access& access, const std::string& host,
                   const std::string& job);

// An empty `path` is MUSTER_CREDENTIAL's, or else the default one.
absl::Status NewCredential(std::string path);

}  // namespace muster::cli

#endif  // MUSTER_CLI_COMMANDS_H_
