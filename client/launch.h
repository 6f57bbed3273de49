// What a launcher or a scheduler has told this process.
#ifndef MUSTER_CLIENT_LAUNCH_H_
#define MUSTER_CLIENT_LAUNCH_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/v1/request.pb.h"
#include "muster/worker.h"

namespace muster::internal {

struct Launch {
  std::string coordinator;
  v1::Join join;
  // Says what came from the environment. Empty if nothing did.
  std::string note;
};

// Returns a variable's value, or "" if it is not set.
using Environment = std::function<std::string(const std::string&)>;

// Completes `options` from the environment. InvalidArgument for a value that
// makes no sense, and FailedPrecondition if no coordinator is given.
absl::StatusOr<Launch> ResolveLaunch(const JoinOptions& options,
                                     const Environment& environment);

// Whether srun started this process as a task, and not as a script or a shell.
bool IsSlurmTaskStep(const Environment& env);

// The value of MUSTER_SLOT.
std::string FormatSlot(const v1::Slot& slot);

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_LAUNCH_H_
