// The subcommands that call a coordinator. They block, and write to standard
// output. With no address, they call those that the user's launchers embed on
// this host, and the daemon at the default address.
#ifndef MUSTER_CLI_OPERATOR_H_
#define MUSTER_CLI_OPERATOR_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/access.h"

namespace muster::cli {

struct OperatorFlags {
  std::string job;
  std::string host;
  std::vector<uint32_t> ranks;
  bool json = false;
  // Goes on until the process is ended, through any outage.
  bool watch = false;
};

absl::Status ShowStatus(const Access& access, const OperatorFlags& flags);
absl::Status ShowEvents(const Access& access, const OperatorFlags& flags);
absl::Status Drain(const Access& access, const OperatorFlags& flags);
absl::Status Evict(const Access& access, const OperatorFlags& flags);
absl::Status Cancel(const Access& access, const OperatorFlags& flags);

}  // namespace muster::cli

#endif  // MUSTER_CLI_OPERATOR_H_
