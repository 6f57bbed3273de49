#ifndef MUSTER_AGENT_ROSTER_H_
#define MUSTER_AGENT_ROSTER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "agent/options.h"
#include "muster/worker.h"
#include "tcpstore/listener.h"

namespace muster::agent {

// What the launchers of one generation have agreed on.
struct Roster {
  int host_rank = 0;
  int host_count = 0;
  int first_rank = 0;  // Of this host's workers.
  int processes = 0;   // On all hosts.
  int restarts = 0;
  // Whether all workers start now, and none is left from earlier.
  bool fresh = true;
  std::string address;  // This host's.
  wire::Endpoint store;
};

struct Agreement {
  Roster roster;
  // Null on a host that does not serve the store.
  std::unique_ptr<tcpstore::Listener> listener;
};

// Collective on the world of `host`, and blocks. `address` is this host's on
// its route to the coordinator, and `restarts` the count as far as it knows.
absl::StatusOr<Agreement> Agree(const Worker& host,
                                const LaunchOptions& options,
                                const std::string& address, int restarts,
                                tcpstore::Gate gate,
                                const tcpstore::Listener::Log& log);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_ROSTER_H_
