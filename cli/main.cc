// The `muster` command: its flags, and nothing else.
#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include "agent/launcher.h"
#include "cli/credentials.h"
#include "cli/flags.h"
#include "cli/operator.h"
#include "cli/run.h"
#include "cli/serve.h"
#include "transport/grpc_carrier.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::cli {
namespace {

struct Flags {
  Access access;
  ServeFlags serve;
  OperatorFlags operate;
  IssueFlags issue;
  bool new_authority = false;
  agent::LaunchRequest launch;
  std::vector<std::string> notes;
  // What the chosen subcommand does, unless that is `run`.
  std::function<absl::Status()> action;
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

CLI::App& AddCommand(CLI::App& app, Flags& flags, const char* name,
                     const char* help, const char* example,
                     std::function<absl::Status()> action) {
  CLI::App& command = Describe(*app.add_subcommand(name, help), example);
  command.callback(
      [&flags, action = std::move(action)] { flags.action = action; });
  return command;
}

void AddStorage(CLI::App& serve, ServeFlags& flags) {
  CLI::Option* state =
      serve
          .add_option(
              "--state", flags.state,
              "Where the journal is kept; else ~/.local/state/muster/HOST-PORT")
          ->type_name("DIR|none");
  CLI::Option* etcd =
      serve
          .add_option(
              "--etcd", flags.etcd.endpoints,
              "Keep the journal in etcd, and share the work with other daemons")
          ->type_name("HOST:PORT,...")
          ->excludes(state);
  serve
      .add_option("--etcd-prefix", flags.etcd_prefix,
                  "Daemons with the same one are one service")
      ->capture_default_str()
      ->needs(etcd);
  serve.add_option("--etcd-ca", flags.etcd.ca, "The CA of etcd's certificates")
      ->type_name("FILE")
      ->needs(etcd);
  serve
      .add_option("--etcd-cert", flags.etcd.certificate,
                  "This daemon's certificate for etcd")
      ->type_name("FILE")
      ->needs(etcd);
  serve.add_option("--etcd-key", flags.etcd.key, "Its key")
      ->type_name("FILE")
      ->needs(etcd);
}

void AddServe(CLI::App& app, Flags& flags) {
  CLI::App& serve =
      AddCommand(app, flags, "serve", "Run a coordinator",
                 "muster serve --listen 0.0.0.0:29450 --http 29451", [&flags] {
                   const absl::Status error = CheckTiming(flags.serve.core);
                   return error.ok() ? Serve(flags.access, flags.serve) : error;
                 });
  serve.add_option("--listen", flags.access.address, "Port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->default_str("127.0.0.1:29450");
  AddStorage(serve, flags.serve);
  serve
      .add_option("--http", flags.serve.http,
                  "Serve a page and metrics, with no credential; on loopback "
                  "unless HOST is given")
      ->type_name("[HOST:]PORT")
      ->expected(0, 1)
      ->default_str("29451");
  AddSecurity(serve, flags.access.credential, flags.access.insecure);
  core::Options& options = flags.serve.core;
  AddTiming(serve, options);
  AddDuration(serve, "--empty-job-timeout", options.empty_job,
              "How long a job whose members all died is kept");
  const CLI::AsSizeValue size(/*kb_is_1000=*/false);
  serve
      .add_option("--max-store", options.max_store_bytes,
                  "For each job; 4GiB by default")
      ->transform(size);
  serve
      .add_option("--operator", flags.serve.operators,
                  "On a shared daemon, users who may see and change all jobs")
      ->type_name("USER,...")
      ->delimiter(',');
  serve
      .add_option("--quota-jobs", options.quota.jobs,
                  "For each user of a shared daemon")
      ->capture_default_str();
  serve
      .add_option("--quota-members", options.quota.members,
                  "The same, in all of a user's jobs")
      ->capture_default_str();
  serve
      .add_option("--quota-store", options.quota.store_bytes,
                  "The same; 8GiB by default")
      ->transform(size);
}

void AddOperators(CLI::App& app, Flags& flags) {
  OperatorFlags& own = flags.operate;
  const auto add = [&](const char* name, const char* help, const char* example,
                       auto* action) -> CLI::App& {
    CLI::App& command = AddCommand(
        app, flags, name, help, example,
        [&flags, action] { return action(flags.access, flags.operate); });
    AddCoordinator(command, flags.access.address);
    AddSecurity(command, flags.access.credential, flags.access.insecure);
    return command;
  };
  for (CLI::App* command :
       {&add("status", "List jobs, and show why one is not moving",
             "muster status train --watch", ShowStatus),
        &add("events", "List formations, failures and endings",
             "muster events train --watch", ShowEvents)}) {
    command->add_option("JOB", own.job, "Else all jobs");
    command->add_flag("--json", own.json, "Print JSON");
    command->add_flag("--watch", own.watch, "Go on, every second");
  }
  CLI::App& drain =
      add("drain", "Ask a host's workers to depart at their next step",
          "muster drain node17 --job train", Drain);
  drain.add_option("HOST", own.host, "Else this host");
  drain.add_option("--job", own.job, "Else all jobs");
  CLI::App& evict =
      add("evict", "Put workers out of their job now, as if they had died",
          "muster evict train --rank 3", Evict);
  evict.add_option("JOB", own.job, "Their job")->required();
  CLI::Option* ranks =
      evict.add_option("--rank", own.ranks, "In the present generation")
          ->type_name("N,...")
          ->delimiter(',')
          ->allow_extra_args(false);
  evict.add_option("--host", own.host, "All on this host")->excludes(ranks);
  add("cancel", "End a job now, and delete its stores", "muster cancel train",
      Cancel)
      .add_option("JOB", own.job, "The job")
      ->required();
}

void AddCredential(CLI::App& app, Flags& flags) {
  CLI::App& credential =
      Describe(*app.add_subcommand("credential", "Make credentials"),
               "muster credential new");
  credential.require_subcommand(1);
  CLI::App& make = AddCommand(
      credential, flags, "new",
      "Create one for a single user, unless the file exists",
      "muster credential new ./credential.pem", [&flags] {
        return NewCredential(flags.access.credential, flags.new_authority);
      });
  make.add_option("FILE", flags.access.credential, "Else the default path");
  make.add_flag("--ca", flags.new_authority,
                "Create a CA instead, for `issue`");

  IssueFlags& own = flags.issue;
  CLI::App& issue = AddCommand(
      credential, flags, "issue",
      "Create one for a shared daemon, or for a user of it",
      "muster credential issue head --daemon && muster credential issue alice",
      [&own] { return IssueCredential(own); });
  issue.add_option("NAME", own.name, "The user's, or the daemon's host")
      ->required();
  issue.add_flag("--daemon", own.for_daemon, "For `muster serve`");
  issue
      .add_option("--ca", own.authority,
                  "Else ~/.config/muster/ca.pem, which is made on first use")
      ->type_name("FILE");
  issue.add_option("--out", own.path, "Else NAME.pem")->type_name("FILE");
  issue.add_option("--days", own.days, "Until it expires")
      ->capture_default_str()
      ->check(CLI::Range(1, 36500));
  issue.add_flag("--replace", own.replace, "Overwrite the file, to renew it");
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
  Describe(app, "muster run --nproc-per-node 8 train.py");
  AddServe(app, flags);
  CLI::App* run = AddRun(app, flags.launch, flags.notes);
  Describe(*run,
           "muster run --nnodes 4 --nproc-per-node 8 --rdzv-endpoint "
           "head:29400 train.py");
  AddOperators(app, flags);
  AddCredential(app, flags);
  std::vector<std::string> words(argv + 1, argv + argc);
  DropEmptyValues(*run, words);
  CLI11_PARSE(app, std::vector(words.rbegin(), words.rend()));
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }

  transport::PollGrpcDirectly();
  transport::QuietGrpcLogs();
  if (!*run) return Exit(flags.action());
  const absl::StatusOr<int> result = Run(flags);
  return result.ok() ? *result : Exit(result.status());
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) { return muster::cli::Main(argc, argv); }
