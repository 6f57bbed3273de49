#include "agent/request.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/devices.h"
#include "agent/process.h"
#include "agent/slurm.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

using absl::StrCat;
using Pair = std::pair<std::string_view, std::string_view>;

// torchrun's, for --master-port and for --rdzv-endpoint.
constexpr int kMasterPort = 29500;
constexpr int kRendezvousPort = 29400;

absl::Status Bad(std::string_view flag, std::string_view text,
                 std::string_view wanted) {
  return wire::Invalid(flag, " is ", wire::Quote(text), "; it must be ",
                       wanted);
}

bool ToCount(std::string_view text, int& count, int least = 1) {
  return absl::SimpleAtoi(text, &count) && count >= least &&
         count <= static_cast<int>(wire::kMaxMembers);
}

absl::StatusOr<std::optional<int>> Number(std::string_view flag,
                                          std::string_view text, int64_t most) {
  int number = 0;
  if (text.empty()) {
    return std::nullopt;
  }
  if (absl::SimpleAtoi(text, &number) && number >= 0 && number <= most) {
    return number;
  }
  return Bad(flag, text, StrCat("a number from 0 to ", most));
}

auto Items(const std::string& list) {
  return absl::StrSplit(list, ',', absl::SkipWhitespace());
}

class Interpreter {
 public:
  Interpreter(const LaunchRequest& request, const internal::Environment& env,
              std::vector<std::string>& notes)
      : request_(request),
        env_(env),
        notes_(notes),
        options_(request.options) {}

  absl::StatusOr<LaunchOptions> Run() {
    if (!request_.standalone && request_.nnodes.empty()) {
      MUSTER_ASSIGN_OR_RETURN(slurm_, ReadSlurmTask(env_));
    }
    MUSTER_ASSIGN_OR_RETURN(
        options_.host_rank,
        Number("--node-rank", request_.node_rank, wire::kMaxMembers));
    MUSTER_ASSIGN_OR_RETURN(
        master_port_,
        Number("--master-port", request_.master_port, UINT16_MAX));
    MUSTER_ASSIGN_OR_RETURN(
        const auto restarts,
        Number("--max-restarts", request_.max_restarts, INT32_MAX));
    MUSTER_RETURN_IF_ERROR(Hosts());
    MUSTER_RETURN_IF_ERROR(Processes());
    MUSTER_RETURN_IF_ERROR(Meeting());
    MUSTER_RETURN_IF_ERROR(Name());
    MUSTER_RETURN_IF_ERROR(Timing());
    MUSTER_RETURN_IF_ERROR(Command());
    MUSTER_RETURN_IF_ERROR(Logs());
    MUSTER_RETURN_IF_ERROR(Signals());
    MUSTER_RETURN_IF_ERROR(Devices());
    options_.max_restarts =
        restarts.value_or(options_.on_failure == OnFailure::kReplace ? 3 : 0);
    return options_;
  }

 private:
  const std::vector<std::string>& gpus() {
    if (!gpus_) gpus_ = ListGpus();
    return *gpus_;
  }

  bool is_static() const {
    return request_.rdzv_backend.empty() || request_.rdzv_backend == "static";
  }

  absl::Status Hosts() {
    if (slurm_) {
      options_.min_hosts = options_.max_hosts = slurm_->tasks;
      options_.host_rank = options_.host_rank.value_or(slurm_->task);
    } else if (!request_.nnodes.empty()) {
      const std::vector<std::string_view> ends =
          absl::StrSplit(request_.nnodes, ':');
      if (ends.size() > 2 || !ToCount(ends.front(), options_.min_hosts) ||
          !ToCount(ends.back(), options_.max_hosts, options_.min_hosts)) {
        return Bad("--nnodes", request_.nnodes,
                   "a positive number, or MIN:MAX with the smaller first");
      }
    }
    if (!request_.node_rank.empty() && !is_static()) {
      notes_.emplace_back(
          "--node-rank has no effect, as under torchrun, unless --rdzv-backend "
          "is static");
      options_.host_rank.reset();
    }
    if (options_.host_rank >= options_.max_hosts) {
      return wire::Invalid("--node-rank is ", *options_.host_rank,
                           ", but --nnodes is ", options_.max_hosts);
    }
    if (request_.standalone && options_.max_hosts > 1) {
      return Bad("--nnodes", request_.nnodes, "1 with --standalone");
    }
    return absl::OkStatus();
  }

  absl::Status Processes() {
    const std::string text = absl::AsciiStrToLower(request_.nproc_per_node);
    if (text == "gpu" || text == "auto" || text == "cpu") {
      const bool by_gpu = text != "cpu" && !gpus().empty();
      if (text == "gpu" && !by_gpu) {
        return wire::Invalid("--nproc-per-node is gpu, but CUDA shows no GPU");
      }
      options_.processes =
          static_cast<int>(by_gpu ? gpus().size() : AllowedCpus().size());
    } else if (!text.empty()) {
      if (!ToCount(text, options_.processes)) {
        return Bad("--nproc-per-node", text,
                   "a positive number, gpu, cpu or auto");
      }
    } else if (slurm_ && slurm_->local_tasks > 1) {
      options_.first_local_rank = slurm_->local_task;
      options_.local_size = slurm_->local_tasks;
    } else if (slurm_ &&
               !ToCount(env_("SLURM_GPUS_ON_NODE"), options_.processes)) {
      options_.processes = 1;
    }
    if (int64_t{options_.processes} * options_.max_hosts > wire::kMaxMembers) {
      return wire::Invalid("a job has at most ", wire::kMaxMembers,
                           " processes");
    }
    if (options_.spares >= options_.processes * options_.min_hosts) {
      return wire::Invalid(
          "--spares must be fewer than the job's processes, which count them");
    }
    return absl::OkStatus();
  }

  absl::Status Meeting() {
    const bool given =
        !request_.rdzv_endpoint.empty() || !request_.master_addr.empty();
    const std::string inherited = env_("MUSTER_COORDINATOR");
    if (options_.coordinator.empty() && !given &&
        !inherited.starts_with("unix:")) {
      options_.coordinator = inherited;
    }
    if (request_.standalone) options_.coordinator.clear();
    if (!is_static() && request_.rdzv_backend != "c10d") {
      notes_.push_back(
          StrCat("--rdzv-backend ", wire::Quote(request_.rdzv_backend),
                 " works as c10d does; the endpoint's port must be free"));
    }
    if (!options_.coordinator.empty() || options_.max_hosts == 1) {
      if (given && !options_.coordinator.empty()) {
        notes_.emplace_back(
            "--rdzv-endpoint and --master-addr have no effect with "
            "--coordinator");
      }
      if (!request_.standalone && is_static()) {
        options_.store_port = master_port_.value_or(0);
      } else if (master_port_) {
        notes_.emplace_back(
            "--master-port has no effect with --standalone or that "
            "--rdzv-backend");
      }
      return absl::OkStatus();
    }
    if (slurm_ && !given) {
      options_.endpoint = slurm_->endpoint;
      options_.endpoint->port = master_port_.value_or(slurm_->endpoint.port);
      return absl::OkStatus();
    }
    const bool by_master = request_.rdzv_endpoint.empty();
    if (!by_master && (!request_.master_addr.empty() || master_port_)) {
      notes_.emplace_back(
          "--master-addr and --master-port have no effect with "
          "--rdzv-endpoint");
    }
    const std::string text = !given      ? "127.0.0.1"
                             : by_master ? request_.master_addr
                                         : request_.rdzv_endpoint;
    MUSTER_ASSIGN_OR_RETURN(
        options_.endpoint,
        wire::ParseEndpoint(text, by_master ? master_port_.value_or(kMasterPort)
                                            : kRendezvousPort));
    if (options_.endpoint->is_unix() || options_.endpoint->port == 0) {
      return Bad("the endpoint", text,
                 "a host and a port that the other hosts can know");
    }
    return absl::OkStatus();
  }

  absl::Status Name() {
    const std::string unique =
        StrCat(absl::Hex(absl::Uniform<uint32_t>(absl::BitGen())));
    const bool has_id = !request_.rdzv_id.empty() &&
                        request_.rdzv_id != "none" && !request_.standalone;
    if (has_id) options_.run_id = request_.rdzv_id;
    if (request_.standalone) options_.run_id = unique;
    if (options_.job.empty() && has_id) options_.job = request_.rdzv_id;
    if (options_.job.empty()) {
      const std::string name = env_("MUSTER_JOB");
      std::string id = slurm_ ? slurm_->step : env_("SLURM_JOB_ID");
      if (!id.empty()) id = "slurm-" + id;
      // Two jobs of one host each must not meet by accident on a daemon.
      if (options_.max_hosts == 1 && !options_.coordinator.empty() &&
          name.empty()) {
        id = "run-" + unique;
      }
      options_.job = StrCat(name, name.empty() || id.empty() ? "" : "@", id);
    }
    if (options_.job.empty()) options_.job = "default";
    return wire::CheckName("the job's name",
                           StrCat(options_.job, wire::kHostsSuffix));
  }

  absl::Status Timing() {
    core::Options& timing = options_.timing;
    std::optional<double> attempts;
    for (const std::string_view item : Items(request_.rdzv_conf)) {
      const Pair pair = absl::StrSplit(item, absl::MaxSplits('=', 1));
      const std::string_view key = absl::StripAsciiWhitespace(pair.first);
      absl::Duration* target = key == "last_call_timeout" ? &timing.last_call
                               : key == "keep_alive_interval"
                                   ? &timing.heartbeat
                               : key == "join_timeout" || key == "timeout"
                                   ? &options_.join_timeout.emplace()
                                   : nullptr;
      if (target == nullptr && key != "keep_alive_max_attempt") {
        notes_.push_back(
            StrCat("--rdzv-conf ", wire::Quote(key), " has no effect"));
        continue;
      }
      double number = 0;
      if (!absl::SimpleAtod(pair.second, &number) ||
          !(number >= 0 && number < 1e6)) {
        return Bad(StrCat("--rdzv-conf ", key), pair.second, "a number");
      }
      if (target != nullptr) {
        *target = absl::Seconds(number);
      }
      if (target == nullptr || key == "keep_alive_interval") {
        attempts = target == nullptr ? number : attempts.value_or(3);
      }
    }
    if (attempts) {
      const core::Options usual;
      timing.silence = std::max(*attempts, 2.0) * timing.heartbeat;
      timing.reopen = std::min(
          timing.reopen,
          usual.reopen * absl::FDivDuration(timing.silence, usual.silence));
    }
    return absl::OkStatus();
  }

  // The first executable file of that name on the path, or "".
  std::string Which(const std::string& name) const {
    const std::string path = env_("PATH");
    for (const std::string_view folder :
         absl::StrSplit(path, ':', absl::SkipEmpty())) {
      if (std::string file = StrCat(folder, "/", name);
          access(file.c_str(), X_OK) == 0) {
        return file;
      }
    }
    return "";
  }

  std::string Python() const {
    if (std::string stated = env_("PYTHON_EXEC"); !stated.empty()) {
      return stated;
    }
    std::error_code error;
    std::string beside = std::filesystem::read_symlink("/proc/self/exe", error)
                             .replace_filename("python3");
    if (access(beside.c_str(), X_OK) == 0) return beside;
    return Which("python3").empty() ? "python" : "python3";
  }

  bool IsScript(const std::string& name) const {
    if (name.ends_with(".py")) return true;
    // A bare name is looked for on the path first.
    if ((!name.contains('/') && !Which(name).empty()) ||
        access(name.c_str(), F_OK) != 0) {
      return false;
    }
    std::string head(128, '\0');
    std::ifstream(name).read(head.data(), std::ssize(head));
    head = head.substr(0, head.find('\n'));
    return !head.starts_with("\177ELF") &&
           (!head.starts_with("#!") || head.contains("python"));
  }

  absl::Status Command() {
    if (request_.module && request_.no_python) {
      return wire::Invalid("--module and --no-python exclude each other");
    }
    std::vector<std::string>& command = options_.command;
    if (request_.module) command.insert(command.begin(), "-m");
    if (request_.module || request_.run_path ||
        (!request_.no_python && IsScript(command[0]))) {
      command.insert(command.begin(), {Python(), "-u"});
    }
    return absl::OkStatus();
  }

  static absl::Status ReadStreams(std::string_view flag,
                                  const std::string& text, Streams& streams) {
    for (const std::string_view item : Items(text)) {
      const std::vector<std::string_view> parts = absl::StrSplit(item, ':');
      int rank = -1;
      int which = 0;
      if (parts.size() > 2 ||
          (parts.size() == 2 && !ToCount(parts[0], rank, 0)) ||
          !ToCount(parts.back(), which, 0) || which > 3) {
        return Bad(flag, text, "0 to 3, or a list of LOCAL_RANK:NUMBER");
      }
      streams[rank] = which;
    }
    return absl::OkStatus();
  }

  absl::Status Logs() {
    LogOptions& logs = options_.logs;
    MUSTER_RETURN_IF_ERROR(
        ReadStreams("--redirects", request_.redirects, logs.redirects));
    MUSTER_RETURN_IF_ERROR(ReadStreams("--tee", request_.tee, logs.tee));
    for (const std::string_view item : Items(request_.local_ranks_filter)) {
      int rank = 0;
      if (!ToCount(item, rank, 0)) {
        return Bad("--local-ranks-filter", request_.local_ranks_filter,
                   "a list of local ranks");
      }
      logs.shown_ranks.insert(rank);
    }
    for (const int fd : {1, 2}) {
      // Two commas stand for one. No argument can hold a NUL.
      const std::string_view nul("\0", 1);
      const std::string list = absl::StrReplaceAll(
          fd == 1 ? request_.stdout_filters : request_.stderr_filters,
          {{",,", nul}});
      for (const std::string_view item : Items(list)) {
        logs.filters[fd].push_back(absl::StrReplaceAll(item, {{nul, ","}}));
      }
    }
    if (logs.prefix.empty()) {
      logs.prefix = env_("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
    }
    if (logs.prefix.empty()) logs.prefix = "[${role_name}${local_rank}]:";
    if (logs.folder == "/dev/null") logs.folder.clear();
    return absl::OkStatus();
  }

  absl::Status Signals() {
    if (!request_.signals.empty()) options_.stop_signals.clear();
    for (const std::string_view item : Items(request_.signals)) {
      const std::optional<int> number = ParseSignal(item);
      if (!number || number == SIGKILL) {
        return Bad("--signals-to-handle", request_.signals,
                   "a list such as SIGTERM,SIGUSR1");
      }
      options_.stop_signals.insert(*number);
    }
    return absl::OkStatus();
  }

  absl::Status Devices() {
    const int first = options_.first_local_rank;
    const int end = first + options_.processes;
    if (request_.virtual_local_rank) {
      const std::string list = env_("CUDA_VISIBLE_DEVICES");
      const std::vector<std::string> visible = Items(list);
      if (!visible.empty() && std::ssize(visible) < end) {
        return Bad("CUDA_VISIBLE_DEVICES", list,
                   "a GPU for each worker, with --virtual-local-rank");
      }
      for (int rank = first; rank < end; ++rank) {
        options_.visible_devices.push_back(visible.empty() ? StrCat(rank)
                                                           : visible[rank]);
      }
    }
    if (request_.numa_binding.empty()) return absl::OkStatus();
    if (!std::set<std::string>{"node", "socket", "exclusive", "core-complex"}
             .contains(request_.numa_binding)) {
      return Bad("--numa-binding", request_.numa_binding,
                 "node, socket, exclusive or core-complex");
    }
    if (std::ssize(gpus()) < end) {
      return wire::Invalid(
          "--numa-binding needs a GPU for each worker, but CUDA shows ",
          gpus().size());
    }
    MUSTER_ASSIGN_OR_RETURN(
        const auto cpus,
        CpusNear(gpus(), request_.numa_binding, AllowedCpus()));
    options_.cpus.assign(cpus.begin() + first, cpus.end());
    return absl::OkStatus();
  }

  const LaunchRequest& request_;
  const internal::Environment& env_;
  std::vector<std::string>& notes_;
  LaunchOptions options_;
  std::optional<int> master_port_;
  std::optional<SlurmTask> slurm_;
  std::optional<std::vector<std::string>> gpus_;
};

}  // namespace

absl::StatusOr<LaunchOptions> Interpret(const LaunchRequest& request,
                                        const internal::Environment& env,
                                        std::vector<std::string>& notes) {
  return Interpreter(request, env, notes).Run();
}

}  // namespace muster::agent
