#include "agent/slurm.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

absl::Status Bad(const internal::Environment& env, const char* name) {
  return wire::Invalid("cannot read ", name, ", which is ",
                       wire::Quote(env(name)));
}

absl::StatusOr<int> Number(const internal::Environment& env, const char* name) {
  int number = 0;
  if (!absl::SimpleAtoi(env(name), &number) || number < 0) {
    return Bad(env, name);
  }
  return number;
}

// "r[08-11,14]x[0-1],b" begins with "r08x0".
absl::StatusOr<std::string> FirstHost(const internal::Environment& env,
                                      const char* name) {
  const std::string list = env(name);
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    const size_t digits_end = list.find_first_not_of("0123456789", at + 1);
    const size_t end = list.find_first_not_of("0123456789,-", at + 1);
    if (end == std::string::npos || list[end] != ']' || digits_end == at + 1) {
      return Bad(env, name);
    }
    host += list.substr(at + 1, digits_end - at - 1);
    at = end;
  }
  if (host.empty() || host.find_first_of("] ") != std::string::npos) {
    return Bad(env, name);
  }
  return host;
}

// "2(x3),1" gives nodes 0 to 2 two tasks each, and node 3 one.
absl::StatusOr<int> TasksOn(const internal::Environment& env, const char* name,
                            int node) {
  const std::string list = env(name);
  for (std::string_view entry : absl::StrSplit(list, ',')) {
    const bool repeated = absl::ConsumeSuffix(&entry, ")");
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(entry, absl::MaxSplits("(x", 1));
    int tasks = 0;
    int nodes = 1;
    if (!absl::SimpleAtoi(parts.first, &tasks) ||
        repeated != absl::SimpleAtoi(parts.second, &nodes)) {
      break;
    }
    node -= repeated ? nodes : 1;
    if (node < 0) return tasks;
  }
  return Bad(env, name);
}

}  // namespace

absl::StatusOr<std::optional<SlurmTask>> ReadSlurmTask(
    const internal::Environment& env) {
  // Between the store's ports and those of outgoing connections.
  constexpr int kFirstPort = 29'600;
  constexpr int kPorts = 3000;
  constexpr int kStepsApart = 37;
  if (env("SLURM_STEP_NUM_TASKS").empty() || !internal::IsSlurmTaskStep(env)) {
    return std::nullopt;
  }
  SlurmTask task;
  MUSTER_ASSIGN_OR_RETURN(const int64_t job, Number(env, "SLURM_JOB_ID"));
  MUSTER_ASSIGN_OR_RETURN(const int step, Number(env, "SLURM_STEP_ID"));
  MUSTER_ASSIGN_OR_RETURN(const int node, Number(env, "SLURM_NODEID"));
  MUSTER_ASSIGN_OR_RETURN(task.tasks, Number(env, "SLURM_STEP_NUM_TASKS"));
  MUSTER_ASSIGN_OR_RETURN(task.task, Number(env, "SLURM_PROCID"));
  MUSTER_ASSIGN_OR_RETURN(task.local_task, Number(env, "SLURM_LOCALID"));
  MUSTER_ASSIGN_OR_RETURN(task.local_tasks,
                          TasksOn(env, "SLURM_STEP_TASKS_PER_NODE", node));
  MUSTER_ASSIGN_OR_RETURN(task.endpoint.host,
                          FirstHost(env, "SLURM_STEP_NODELIST"));
  task.step = absl::StrCat(job, ".", step);
  task.endpoint.port =
      kFirstPort + static_cast<int>((job * kStepsApart + step) % kPorts);
  return task;
}

}  // namespace muster::agent
