// Starting workers, and putting their ends into words.
#ifndef MUSTER_AGENT_PROCESS_H_
#define MUSTER_AGENT_PROCESS_H_

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::agent {

// Starts `command` in a session of its own, with this process's environment and
// `variables`. It is killed if the calling thread ends. Blocks until the
// program has been loaded, and fails if it cannot be.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command,
                            std::map<std::string, std::string> variables);

// "was killed by SIGKILL" or "exited with status 3". Empty for status 0.
std::string DescribeExit(int wait_status);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_PROCESS_H_
