// What Slurm tells the tasks of a step.
#ifndef MUSTER_AGENT_SLURM_H_
#define MUSTER_AGENT_SLURM_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/launch.h"
#include "wire/endpoint.h"

namespace muster::agent {

struct SlurmTask {
  std::string step;  // "JOB.STEP".
  int tasks = 0;
  int task = 0;
  int local_tasks = 0;
  int local_task = 0;
  // On the step's first host, at a port that its id gives.
  wire::Endpoint endpoint;
};

// Empty outside a step. InvalidArgument names a variable that makes no sense.
absl::StatusOr<std::optional<SlurmTask>> ReadSlurmTask(
    const internal::Environment& env);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_SLURM_H_
