// Starting workers, and putting their ends into words. All thread-safe.
#ifndef MUSTER_AGENT_PROCESS_H_
#define MUSTER_AGENT_PROCESS_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::agent {

struct Program {
  std::vector<std::string> command;
  // Set over this process's own. One that is empty is removed.
  std::map<std::string, std::string> variables;
  int output = 1;
  int error = 2;
  std::vector<int> cpus;  // Empty for any.
};

// A worker runs in a session of its own, below a shepherd, which is this
// process's child. Once the worker or this process has ended, the shepherd
// kills all that descends from the worker, and ends as the worker did.
struct Child {
  pid_t shepherd = 0;
  pid_t worker = 0;

  // To the worker's process group. Not after the shepherd has been reaped.
  void Signal(int number) const;
};

// Blocks until the program has been loaded, and fails if it cannot be.
absl::StatusOr<Child> Spawn(Program program);

// "was killed by SIGKILL" or "exited with status 3". Empty for status 0.
std::string DescribeExit(int wait_status);

// "SIGTERM" for 15. Parsing also takes "term" and "15".
std::string SignalName(int number);
std::optional<int> ParseSignal(std::string_view name);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_PROCESS_H_
