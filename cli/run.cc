#include "cli/run.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "cli/flags.h"
#include "wire/environment.h"
#include "wire/limits.h"

namespace muster::cli {
namespace {

// Adds options as torchrun has them: with hyphens or underscores, and with a
// default in the variable PET_NAME.
class Torchrun {
 public:
  explicit Torchrun(CLI::App& app) : app_(app) {}

  template <typename T>
  CLI::Option* Add(const std::string& name, T& target, const std::string& help,
                   const std::string& aliases = "") {
    if constexpr (std::is_same_v<T, bool>) {
      return Finish(app_.add_flag(aliases + Names(name), target, help), name);
    } else {
      return Finish(app_.add_option(aliases + Names(name), target, help), name);
    }
  }

  void AddIdle(const std::string& name, const std::string& why,
               std::vector<std::string>& notes) {
    const std::string note = absl::StrCat("--", name, " has no effect: ", why);
    Finish(app_.add_option_function<std::string>(
               Names(name),
               [&notes, note](const std::string&) { notes.push_back(note); },
               "No effect: " + why),
           name);
  }

  static std::string Names(const std::string& name) {
    const std::string other = absl::StrReplaceAll(name, {{"-", "_"}});
    return absl::StrCat("--", name, other == name ? "" : ",--" + other);
  }

  // Scripts often give a flag twice, and mean the last.
  static CLI::Option* Finish(CLI::Option* option, const std::string& name) {
    return option->take_last()->envname(
        "PET_" +
        absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}})));
  }

 private:
  CLI::App& app_;
};

void AddOwn(CLI::App& run, agent::LaunchOptions& options) {
  const CLI::Range count(0U, wire::kMaxMembers);
  AddCoordinator(run, options.coordinator);
  run.add_option("--job", options.job,
                 "The job's name; else --rdzv-id or MUSTER_JOB");
  AddSecurity(run, options.credential, options.insecure);
  run.add_option_function<std::string>(
         "--on-failure",
         [&options](const std::string& mode) {
           options.on_failure = mode == "restart" ? agent::OnFailure::kRestart
                                                  : agent::OnFailure::kReplace;
         },
         "Restart all workers, or only the dead one")
      ->check(CLI::IsMember({"restart", "replace"}))
      ->default_str("restart");
  run.add_option("--spares", options.spares,
                 "How many of the job's workers stand by")
      ->check(count);
  run.add_option("--min-size", options.min_size,
                 "The job carries on with this few")
      ->check(count);
  run.add_option_function<std::string>(
         "--store",
         [&options](const std::string& where) {
           options.local_store = where == "local";
         },
         "Serve PyTorch's store on the first host, or on each")
      ->check(CLI::IsMember({"first", "local"}))
      ->default_str("first");
  AddTiming(run, options.timing);
}

void AddLogs(Torchrun& flags, agent::LaunchRequest& request) {
  agent::LaunchOptions& options = request.options;
  flags.Add("log-dir", options.logs.folder, "Where log files go");
  flags.Add("redirects", request.redirects,
            "To files: 1 stdout, 2 stderr, 3 both, or LOCAL_RANK:N,...", "-r,");
  flags.Add("tee", request.tee, "The same, and to the console with a prefix",
            "-t,");
  flags.Add("log-line-prefix-template", options.logs.prefix,
            "With ${role_name}, ${local_rank}, ${rank} or ${hostname}");
  flags.Add("local-ranks-filter", request.local_ranks_filter,
            "The local ranks that the console shows");
  flags.Add("duplicate-stdout-filters", request.stdout_filters,
            "Lines with any of these also go to a file");
  flags.Add("duplicate-stderr-filters", request.stderr_filters,
            "The same for standard error");
}

}  // namespace

void AddTiming(CLI::App& app, core::Options& options) {
  AddDuration(app, "--heartbeat", options.heartbeat,
              "How often workers send one");
  AddDuration(app, "--silence-timeout", options.silence,
              "A worker that is silent for this long is dead");
  AddDuration(app, "--reopen-timeout", options.reopen,
              "So is one whose connection stays closed for this long");
  AddDuration(app, "--last-call", options.last_call,
              "How long a job below its full size waits for more");
  AddDuration(app, "--hold", options.hold,
              "How long a restarting worker's place is kept");
}

CLI::App* AddRun(CLI::App& app, agent::LaunchRequest& request,
                 std::vector<std::string>& notes) {
  CLI::App& run = *app.add_subcommand(
      "run", "Run this host's workers of a job, as torchrun does");
  agent::LaunchOptions& options = request.options;
  Torchrun flags(run);
  flags.Add("nproc-per-node", request.nproc_per_node,
            "A number, gpu, cpu or auto", "-n,--nproc,");
  flags.Add("nnodes", request.nnodes, "How many hosts, or MIN:MAX", "--nnode,");
  flags.Add("node-rank", request.node_rank, "This host's place");
  flags.Add("standalone", request.standalone,
            "One host, with a coordinator of its own");
  flags.Add("rdzv-backend", request.rdzv_backend, "static or c10d");
  flags.Add("rdzv-endpoint", request.rdzv_endpoint,
            "HOST:PORT; that host embeds the coordinator");
  flags.Add("rdzv-id", request.rdzv_id, "The job's name");
  flags.Add("rdzv-conf", request.rdzv_conf, "Timeouts, as KEY=SECONDS,...");
  flags.Add("master-addr", request.master_addr,
            "With --master-port, as --rdzv-endpoint");
  flags.Add("master-port", request.master_port,
            "On one host, the store's port");
  flags.Add("local-addr", options.local_address,
            "Where other hosts reach this one");
  flags.Add("max-restarts", request.max_restarts,
            "0, or 3 with --on-failure=replace");
  flags.Add("role", options.role, "For ROLE_NAME and prefixes");
  flags.Add("module", request.module, "PROGRAM is a Python module", "-m,");
  flags.Add("no-python", request.no_python, "PROGRAM is not for Python");
  flags.Add("run-path", request.run_path, "PROGRAM is for Python");
  AddLogs(flags, request);
  flags.Add("signals-to-handle", request.signals,
            "Those that are forwarded and stop the job");
  flags.Add("numa-binding", request.numa_binding,
            "Near each GPU: node, socket, exclusive or core-complex");
  flags.Add("virtual-local-rank", request.virtual_local_rank,
            "Show each worker only its GPU, as local rank 0");
  CLI::Option* grace = AddDuration(
      run, Torchrun::Names("shutdown-timeout"), options.shutdown_timeout,
      "Between asking workers to stop and killing them");
  Torchrun::Finish(grace, "shutdown-timeout");
  if (wire::GetEnv(grace->get_envname()).empty()) {
    grace->envname("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  }
  flags.AddIdle("monitor-interval", "exits are seen at once", notes);
  flags.AddIdle("start-method", "each worker is a new process", notes);
  flags.AddIdle("event-log-handler", "the launcher loads no Python", notes);
  flags.AddIdle("logs-specs", "the launcher loads no Python", notes);
  flags.AddIdle("print-completion", "there is no completion script", notes);
  AddOwn(run, options);
  // As values of an option, arguments in square brackets would be split.
  run.prefix_command(CLI::PrefixCommandMode::PositionalOnly);
  run.usage("muster run [OPTIONS] PROGRAM [ARGS...]");
  run.callback([&run, &options] {
    options.command = run.remaining();
    if (!options.command.empty() && options.command[0] == "--") {
      options.command.erase(options.command.begin());
    }
    if (options.command.empty()) {
      throw CLI::RequiredError("PROGRAM");
    }
    if (options.command[0].starts_with('-')) {
      throw CLI::ExtrasError({options.command[0]});
    }
  });
  return &run;
}

void DropEmptyValues(const CLI::App& run, std::vector<std::string>& words) {
  if (words.empty() || words[0] != run.get_name()) return;
  for (size_t i = 1; i < words.size() && words[i].starts_with('-'); ++i) {
    const std::string& word = words[i];
    const CLI::Option* option =
        run.get_option_no_throw(word.substr(0, word.find('=')));
    if (option == nullptr) continue;
    if (word.find('=') == word.size() - 1) {
      words.erase(words.begin() + static_cast<ptrdiff_t>(i--));
    } else if (!word.contains('=') && option->get_items_expected_min() > 0) {
      ++i;
    }
  }
}

}  // namespace muster::cli
