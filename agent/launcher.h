#ifndef MUSTER_AGENT_LAUNCHER_H_
#define MUSTER_AGENT_LAUNCHER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/core/options.h"

namespace muster::agent {

enum class OnFailure : uint8_t {
  // Stops all workers once too few are left for the job.
  kStop,
  // Starts the dead worker again; after `max_restarts`, as kStop.
  kReplace,
};

struct LaunchOptions {
  std::vector<std::string> command;
  std::string job = "default";
  int processes = 1;
  int spares = 0;  // Of the processes.
  int min_size = 0;
  OnFailure on_failure = OnFailure::kStop;
  int max_restarts = 3;
  // Between asking workers to stop and killing them.
  absl::Duration shutdown_timeout = absl::Seconds(30);
  core::Options coordinator;
};

// Runs a job on this host, with a coordinator of its own, and blocks until all
// its workers have ended. Returns the exit status for the launcher, or an error
// if the job could not be started.
//
// It takes over signals and child processes, so call it from the main thread,
// before any other has been started.
absl::StatusOr<int> Launch(const LaunchOptions& options);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_LAUNCHER_H_
