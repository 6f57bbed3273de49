#include "client/launch.h"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::StrCat;

// The variables of one launcher. A null name is one that it does not set.
struct Source {
  const char* name;
  // Set by this launcher, and not merely inherited from an allocation.
  const char* marker;
  const char* rank;
  const char* size;
  const char* local_rank;
};

// Inner launchers come first: torchrun or mpirun may run inside a Slurm step.
constexpr Source kSources[] = {
    {"muster run", "MUSTER_SLOT", "MUSTER_RANK", nullptr, "LOCAL_RANK"},
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"MPICH", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"RANK and WORLD_SIZE", "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"Slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID"},
    {"MPICH", "PMI_RANK", "PMI_RANK", "PMI_SIZE", nullptr},
    {"Kubernetes", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", "WORLD_SIZE",
     nullptr},
    {"WORLD_SIZE", "WORLD_SIZE", nullptr, "WORLD_SIZE", "LOCAL_RANK"},
};

const Source* FindSource(const Environment& env) {
  for (const Source& source : kSources) {
    if (env(source.marker).empty()) continue;
    if (std::string_view(source.name) != "Slurm" || IsSlurmTaskStep(env)) {
      return &source;
    }
  }
  return nullptr;
}

absl::StatusOr<std::optional<int>> ReadNumber(const Environment& env,
                                              const char* name) {
  const std::string text = name == nullptr ? "" : env(name);
  if (text.empty()) return std::nullopt;
  int number = 0;
  if (!absl::SimpleAtoi(text, &number) || number < 0) {
    return wire::Invalid(name, " is ", wire::Quote(text),
                         "; it must be a whole number up to ",
                         wire::kMaxMembers);
  }
  return number;
}

// An id that all processes of one scheduled job share, and no others.
std::string SchedulerJob(const Environment& env, const Source* source) {
  const std::string_view launcher = source == nullptr ? "" : source->name;
  if (const std::string id = env("TORCHELASTIC_RUN_ID");
      !id.empty() && id != "none") {
    return StrCat("torchrun-", id);
  }
  if (const std::string id = env("SLURM_JOB_ID"); !id.empty()) {
    return launcher == "Slurm" ? StrCat("slurm-", id, ".", env("SLURM_STEP_ID"))
                               : StrCat("slurm-", id);
  }
  if (launcher == "Open MPI") return StrCat("mpi-", env("PMIX_NAMESPACE"));
  if (launcher == "MPICH" && !env("PMI_KVSNAME").empty()) {
    return StrCat("mpi-", env("PMI_KVSNAME"));
  }
  if (launcher == "Kubernetes") {
    // The pods of an indexed Job are named JOB-INDEX.
    const std::string pod = env("HOSTNAME");
    const std::string suffix = StrCat("-", env("JOB_COMPLETION_INDEX"));
    if (pod.ends_with(suffix)) {
      return StrCat("k8s-", pod.substr(0, pod.size() - suffix.size()));
    }
  }
  if (!env("MASTER_ADDR").empty()) {
    return StrCat("master-", env("MASTER_ADDR"), ":", env("MASTER_PORT"));
  }
  return "";
}

std::string JobName(const Environment& env, const Source* source) {
  std::string name = env("MUSTER_JOB");
  // The launcher has already made its job's name in full.
  if (!env("MUSTER_SLOT").empty() && !name.empty()) return name;
  const std::string id = SchedulerJob(env, source);
  if (id.empty()) return name.empty() ? "default" : name;
  return name.empty() ? id : StrCat(name, "@", id);
}

absl::Status ReadSlot(const std::string& text, v1::Slot& slot) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ':');
  uint64_t launcher = 0;
  uint32_t index = 0;
  uint32_t attempt = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[0], &launcher) ||
      !absl::SimpleAtoi(parts[1], &index) ||
      !absl::SimpleAtoi(parts[2], &attempt)) {
    return wire::Invalid("MUSTER_SLOT is ", wire::Quote(text),
                         ", which muster run did not set");
  }
  slot.set_launcher(launcher);
  slot.set_index(index);
  slot.set_attempt(attempt);
  return absl::OkStatus();
}

uint32_t Milliseconds(Timeout timeout) {
  if (!timeout) return 0;
  return std::clamp<int64_t>(absl::ToInt64Milliseconds(*timeout), 1,
                             UINT32_MAX);
}

absl::Status CopyOptions(const JoinOptions& options, v1::Join& join) {
  if (std::min({options.size, options.min_size, options.multiple,
                options.spares, options.rank.value_or(0)}) < 0) {
    return wire::Invalid(
        "size, rank, min_size, multiple and spares cannot be negative");
  }
  join.set_job(options.job);
  join.set_host(options.host.empty() ? wire::HostName() : options.host);
  join.set_pid(getpid());
  if (options.rank) join.set_rank(*options.rank);
  v1::JobConfig& config = *join.mutable_config();
  config.set_max_size(options.size);
  config.set_min_size(options.min_size);
  config.set_multiple(options.multiple);
  config.set_spares(options.spares);
  config.set_rejoin_ms(Milliseconds(options.rejoin_within));
  config.set_evict_stuck_ms(Milliseconds(options.evict_stuck_after));
  return absl::OkStatus();
}

absl::Status TakeFromEnvironment(const Environment& env, const Source* source,
                                 Launch& launch) {
  v1::Join& join = launch.join;
  join.set_job(JobName(env, source));
  if (source == nullptr) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const auto size, ReadNumber(env, source->size));
  MUSTER_ASSIGN_OR_RETURN(const auto rank, ReadNumber(env, source->rank));
  if (size == 0) {
    return wire::Invalid(source->size, " is 0, but a job needs a member");
  }
  launch.note = StrCat("job ", wire::Quote(join.job()));
  if (size && join.config().max_size() == 0) {
    join.mutable_config()->set_max_size(*size);
    absl::StrAppend(&launch.note, ", size ", *size);
  }
  if (rank && !join.has_rank()) {
    join.set_rank(*rank);
    absl::StrAppend(&launch.note, ", rank ", *rank);
  }
  absl::StrAppend(&launch.note, " from ", source->name);
  // The workers of `muster run` would all say the same on one terminal.
  if (join.slot().index() != 0) launch.note.clear();
  return absl::OkStatus();
}

}  // namespace

bool IsSlurmTaskStep(const Environment& env) {
  // Slurm numbers its batch, extern and interactive steps from here up.
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  uint32_t step = 0;
  return absl::SimpleAtoi(env("SLURM_STEP_ID"), &step) &&
         step < kFirstSpecialStep && env("SLURM_PTY_PORT").empty();
}

std::string FormatSlot(const v1::Slot& slot) {
  return StrCat(slot.launcher(), ":", slot.index(), ":", slot.attempt());
}

absl::StatusOr<Launch> ResolveLaunch(const JoinOptions& options,
                                     const Environment& env) {
  const std::string inherited = env("MUSTER_COORDINATOR");
  Launch launch{options.coordinator.empty() ? inherited : options.coordinator};
  if (launch.coordinator.empty()) {
    return absl::FailedPreconditionError(
        "no coordinator is given. On one host, start the program with "
        "`muster run --nproc-per-node N PROGRAM`. On several, start "
        "`muster serve --listen 0.0.0.0:29450` on one of them, and set "
        "MUSTER_COORDINATOR=THAT_HOST:29450 for every worker");
  }
  MUSTER_RETURN_IF_ERROR(CopyOptions(options, launch.join));
  launch.join.mutable_admit()->Assign(options.admit.begin(),
                                      options.admit.end());
  if (options.admit.empty()) {
    const std::string users = env("MUSTER_ADMIT");
    for (const std::string_view user :
         absl::StrSplit(users, ',', absl::SkipWhitespace())) {
      launch.join.add_admit(absl::StripAsciiWhitespace(user));
    }
  }
  const Source* source = FindSource(env);
  if (source != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(const auto hint,
                            ReadNumber(env, source->local_rank));
    launch.join.set_local_hint(hint.value_or(0));
  }
  // The slot means nothing to any coordinator but the launcher's.
  if (const std::string slot = env("MUSTER_SLOT");
      !slot.empty() && launch.coordinator == inherited) {
    MUSTER_RETURN_IF_ERROR(ReadSlot(slot, *launch.join.mutable_slot()));
  }
  if (options.job.empty()) {
    MUSTER_RETURN_IF_ERROR(TakeFromEnvironment(env, source, launch));
  }
  MUSTER_RETURN_IF_ERROR(wire::CheckJoin(launch.join));
  return launch;
}

}  // namespace muster::internal
