#ifndef MUSTER_AGENT_LAUNCHER_H_
#define MUSTER_AGENT_LAUNCHER_H_

#include "absl/status/statusor.h"
#include "agent/options.h"

namespace muster::agent {

// Runs this host's share of a job, and blocks until that has ended. Returns the
// exit status for the launcher, or an error if it could not begin. After a
// signal that stops it, it ends the process itself.
//
// It takes over signals and child processes, so call it from the main thread,
// before any other has been started.
absl::StatusOr<int> Launch(LaunchOptions options);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_LAUNCHER_H_
