// What `muster run` is to do, with nothing left open. docs/run.md explains
// each.
#ifndef MUSTER_AGENT_OPTIONS_H_
#define MUSTER_AGENT_OPTIONS_H_

#include <csignal>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "server/core/options.h"
#include "wire/endpoint.h"

namespace muster::agent {

enum class OnFailure : uint8_t {
  // Stops all workers on all hosts, and starts them again.
  kRestart,
  // Starts only the dead worker again.
  kReplace,
};

// By local rank, or -1 for the others: 1 for standard output, 2 for standard
// error, 3 for both.
using Streams = std::map<int, int>;

struct LogOptions {
  std::string folder;
  Streams redirects;
  Streams tee;
  std::string prefix;
  std::set<int> shown_ranks;  // Empty for all.
  // By descriptor: lines with any of these also go to a file of their own.
  std::map<int, std::vector<std::string>> filters;
};

struct LaunchOptions {
  std::vector<std::string> command;
  std::string job;
  std::string run_id = "none";
  std::string role = "default";

  int processes = 1;
  int min_hosts = 1;
  int max_hosts = 1;
  std::optional<int> host_rank;
  // Of the whole job's processes.
  int spares = 0;
  int min_size = 0;
  // For a launcher that is one of several on its host.
  int first_local_rank = 0;
  int local_size = 0;

  // A daemon's addresses; else where to embed a coordinator, or to find the
  // host that has. With neither, the coordinator is private to this launcher.
  std::string coordinator;
  std::optional<wire::Endpoint> endpoint;
  std::string credential;
  std::optional<bool> insecure;
  core::Options timing;

  std::string local_address;
  int store_port = 0;
  bool local_store = false;

  OnFailure on_failure = OnFailure::kRestart;
  int max_restarts = 0;
  absl::Duration shutdown_timeout = absl::Seconds(30);
  std::optional<absl::Duration> join_timeout;
  std::set<int> stop_signals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};

  LogOptions logs;
  // By local rank, or empty.
  std::vector<std::vector<int>> cpus;
  std::vector<std::string> visible_devices;
};

}  // namespace muster::agent

#endif  // MUSTER_AGENT_OPTIONS_H_
