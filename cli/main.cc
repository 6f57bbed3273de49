// The `muster` command: its flags, and nothing else.
#include <iostream>
#include <string>

#include "agent/launcher.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "transport/grpc_carrier.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::cli {
namespace {

struct Flags {
  Access access;
  agent::LaunchOptions launch;
  std::string job;
  std::string host;
  bool json = false;
};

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

absl::Status CheckTiming(const core::Options& options) {
  if (options.heartbeat < absl::Milliseconds(10) ||
      options.silence < 2 * options.heartbeat) {
    return wire::Invalid(
        "--heartbeat must be 10ms or more, and --silence-timeout at least "
        "twice that");
  }
  return absl::OkStatus();
}

CLI::App* AddServe(CLI::App& app, Flags& flags) {
  CLI::App& serve = *app.add_subcommand("serve", "Run a coordinator");
  serve.add_option("--listen", flags.access.address, "Port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->default_str("127.0.0.1:29450");
  AddSecurity(serve, flags.access.credential, flags.access.insecure);
  core::Options& options = flags.launch.coordinator;
  AddTiming(serve, options);
  AddDuration(serve, "--empty-job-timeout", options.empty_job,
              "How long a job whose members all died is kept");
  serve
      .add_option("--max-store", options.max_store_bytes,
                  "For each job; 4GiB by default")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false));
  return &serve;
}

CLI::App* AddRun(CLI::App& app, agent::LaunchOptions& options) {
  CLI::App& run =
      *app.add_subcommand("run", "Run a job's workers on this host");
  const CLI::Range count(0U, wire::kMaxMembers);
  run.add_option("-n,--nproc-per-node,--nproc_per_node", options.processes,
                 "How many workers, spares included")
      ->check(CLI::Range(1U, wire::kMaxMembers))
      ->capture_default_str();
  run.add_option("--spares", options.spares, "How many of them stand by")
      ->check(count);
  run.add_option("--min-size", options.min_size,
                 "The job carries on with this few")
      ->check(count);
  run.add_option("--job", options.job, "The job's name")->envname("MUSTER_JOB");
  run.add_option_function<std::string>(
         "--on-failure",
         [&options](const std::string& mode) {
           options.on_failure = mode == "stop" ? agent::OnFailure::kStop
                                               : agent::OnFailure::kReplace;
         },
         "Stop all once too few are left, or restart the dead worker")
      ->check(CLI::IsMember({"stop", "replace"}))
      ->default_str("stop");
  run.add_option("--max-restarts,--max_restarts", options.max_restarts,
                 "For --on-failure=replace, in all")
      ->check(count)
      ->capture_default_str();
  AddDuration(run, "--shutdown-timeout", options.shutdown_timeout,
              "Between asking workers to stop and killing them");
  AddTiming(run, options.coordinator);
  run.add_option("PROGRAM", options.command, "The program and its arguments")
      ->required();
  run.positionals_at_end();
  return &run;
}

CLI::App* AddDialling(CLI::App& app, const char* name, const char* help,
                      Flags& flags) {
  CLI::App& command = *app.add_subcommand(name, help);
  AddCoordinator(command, flags.access.address);
  AddSecurity(command, flags.access.credential, flags.access.insecure);
  return &command;
}

int Main(int argc, char** argv) {
  CLI::App app(
      "Gathers the workers of a distributed job, and watches over them.",
      "muster");
  app.require_subcommand(0, 1);
  Flags flags;
  const CLI::App* serve = AddServe(app, flags);
  const CLI::App* run = AddRun(app, flags.launch);
  CLI::App* status =
      AddDialling(app, "status", "Show who waits for whom", flags);
  status->add_option("JOB", flags.job, "Else all jobs");
  status->add_flag("--json", flags.json, "Print JSON");
  CLI::App* drain = AddDialling(
      app, "drain", "Ask a host's workers to depart at their next step", flags);
  drain->add_option("HOST", flags.host, "Else this host");
  drain->add_option("--job", flags.job, "Else all jobs");
  app.add_subcommand("credential", "Manage the user's credential")
      ->require_subcommand(1)
      ->add_subcommand("new", "Create one, unless the file exists")
      ->add_option("FILE", flags.access.credential, "Else the default path");
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }

  transport::QuietGrpcLogs();
  const core::Options& timing = flags.launch.coordinator;
  if (const absl::Status error = CheckTiming(timing); !error.ok()) {
    return Exit(error);
  }
  if (*run) {
    const absl::StatusOr<int> result = agent::Launch(flags.launch);
    return result.ok() ? *result : Exit(result.status());
  }
  if (*serve) {
    if (flags.access.address.empty()) flags.access.address = "127.0.0.1";
    return Exit(Serve(flags.access, timing));
  }
  if (*status) return Exit(PrintStatus(flags.access, flags.job, flags.json));
  if (*drain) return Exit(Drain(flags.access, flags.host, flags.job));
  return Exit(NewCredential(flags.access.credential));
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) { return muster::cli::Main(argc, argv); }
