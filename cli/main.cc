// The `muster` command: its flags, and nothing else.
#include <iostream>
#include <string>

#include "agent/launcher.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/run.h"
#include "transport/grpc_carrier.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::cli {
namespace {

struct Flags {
  Access access;
  core::Options coordinator;
  agent::LaunchRequest launch;
  std::vector<std::string> notes;
  std::string job;
  std::string host;
  bool json = false;
};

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
  core::Options& options = flags.coordinator;
  AddTiming(serve, options);
  AddDuration(serve, "--empty-job-timeout", options.empty_job,
              "How long a job whose members all died is kept");
  serve
      .add_option("--max-store", options.max_store_bytes,
                  "For each job; 4GiB by default")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false));
  return &serve;
}

CLI::App* AddDialling(CLI::App& app, const char* name, const char* help,
                      Flags& flags) {
  CLI::App& command = *app.add_subcommand(name, help);
  AddCoordinator(command, flags.access.address);
  AddSecurity(command, flags.access.credential, flags.access.insecure);
  return &command;
}

absl::StatusOr<int> Run(Flags& flags) {
  MUSTER_ASSIGN_OR_RETURN(
      agent::LaunchOptions options,
      agent::Interpret(flags.launch, wire::GetEnv, flags.notes));
  MUSTER_RETURN_IF_ERROR(CheckTiming(options.timing));
  for (const std::string& note : flags.notes) wire::Log(note);
  return agent::Launch(std::move(options));
}

int Main(int argc, char** argv) {
  CLI::App app(
      "Gathers the workers of a distributed job, and watches over them.",
      "muster");
  app.require_subcommand(0, 1);
  Flags flags;
  const CLI::App* serve = AddServe(app, flags);
  const CLI::App* run = AddRun(app, flags.launch, flags.notes);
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
  std::vector<std::string> words(argv + 1, argv + argc);
  DropEmptyValues(*run, words);
  CLI11_PARSE(app, std::vector(words.rbegin(), words.rend()));
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }

  transport::QuietGrpcLogs();
  if (*run) {
    const absl::StatusOr<int> result = Run(flags);
    return result.ok() ? *result : Exit(result.status());
  }
  if (*serve) {
    if (flags.access.address.empty()) flags.access.address = "127.0.0.1";
    const absl::Status error = CheckTiming(flags.coordinator);
    return Exit(error.ok() ? Serve(flags.access, flags.coordinator) : error);
  }
  if (*status) return Exit(PrintStatus(flags.access, flags.job, flags.json));
  if (*drain) return Exit(Drain(flags.access, flags.host, flags.job));
  return Exit(NewCredential(flags.access.credential));
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) { return muster::cli::Main(argc, argv); }
