#include "agent/roster.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/route.h"
#include "muster/roster/v1/roster.pb.h"
#include "wire/clock.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::agent {
namespace {

template <typename Message>
absl::StatusOr<Message> Decode(const std::string& bytes) {
  Message message;
  if (message.ParseFromString(bytes)) return message;
  return wire::Invalid("a member of the launchers' job is no launcher");
}

absl::Status CountProcesses(const Group& world, const LaunchOptions& options,
                            Roster& roster) {
  roster::v1::Share own;
  own.set_processes(options.processes);
  own.set_restarts(roster.restarts);
  const Group labelled = world.WithLabel(absl::StrCat(
      "--on-failure=",
      options.on_failure == OnFailure::kRestart ? "restart" : "replace",
      " --max-restarts=", options.max_restarts,
      options.local_store ? " --store=local" : ""));
  MUSTER_ASSIGN_OR_RETURN(Group::Parts parts,
                          labelled.Gather(own.SerializeAsString(), 0));
  roster::v1::Share total;
  std::vector<int> first_ranks;
  for (const std::string& part : parts) {
    MUSTER_ASSIGN_OR_RETURN(const auto share, Decode<roster::v1::Share>(part));
    first_ranks.push_back(total.processes());
    total.set_processes(total.processes() + share.processes());
    total.set_restarts(std::max(total.restarts(), share.restarts()));
  }
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    total.set_first_rank(first_ranks[rank]);
    parts[rank] = total.SerializeAsString();
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string answer, world.Scatter(parts, 0));
  MUSTER_ASSIGN_OR_RETURN(total, Decode<roster::v1::Share>(answer));
  roster.first_rank = total.first_rank();
  roster.processes = total.processes();
  roster.restarts = total.restarts();
  return absl::OkStatus();
}

// Tells host 0 which addresses its store's clients may come from.
absl::Status GatherClients(const Group& world, const LaunchOptions& options,
                           const Roster& roster, tcpstore::Gate& gate) {
  roster::v1::Clients own;
  own.set_name(absl::StrCat(options.processes == 1
                                ? absl::StrCat("rank ", roster.first_rank)
                                : "a worker",
                            " on host ", wire::HostName()));
  own.add_addresses(roster.address);
  for (const internal::Interface& interface : internal::ListInterfaces()) {
    own.add_addresses(interface.address);
  }
  MUSTER_ASSIGN_OR_RETURN(const Group::Parts all,
                          world.Gather(own.SerializeAsString(), 0));
  for (size_t rank = 1; rank < all.size(); ++rank) {
    MUSTER_ASSIGN_OR_RETURN(const auto clients,
                            Decode<roster::v1::Clients>(all[rank]));
    for (const std::string& address : clients.addresses()) {
      if (!wire::IsLoopback(address)) {
        gate.hosts.emplace(address, clients.name());
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Agreement> Agree(const Worker& host,
                                const LaunchOptions& options,
                                const std::string& address, int restarts,
                                tcpstore::Gate gate,
                                const tcpstore::Listener::Log& log) {
  const Group world = host.world();
  Agreement agreement{
      {.host_rank = world.rank(),
       .host_count = world.size(),
       .restarts = restarts,
       .fresh = options.on_failure == OnFailure::kRestart ||
                std::ssize(host.placement().newcomers) == world.size()}};
  Roster& roster = agreement.roster;
  MUSTER_RETURN_IF_ERROR(CountProcesses(world, options, roster));
  MUSTER_ASSIGN_OR_RETURN(roster.address,
                          internal::ChooseAddress(world, address, kNever));
  if (!options.local_address.empty()) roster.address = options.local_address;
  const bool on_loopback = options.local_store || world.size() == 1;
  if (!on_loopback) {
    MUSTER_RETURN_IF_ERROR(GatherClients(world, options, roster, gate));
  }

  const auto serve = [&](int port) -> absl::Status {
    roster.store = {on_loopback ? "127.0.0.1" : roster.address, port};
    MUSTER_ASSIGN_OR_RETURN(
        agreement.listener,
        tcpstore::Listener::Start(roster.store, world, gate, log));
    roster.store.port = agreement.listener->port();
    return absl::OkStatus();
  };
  if (world.rank() == 0) MUSTER_RETURN_IF_ERROR(serve(options.store_port));
  MUSTER_ASSIGN_OR_RETURN(const std::string store,
                          world.Broadcast(roster.store.ToString(), 0));
  MUSTER_ASSIGN_OR_RETURN(roster.store, wire::ParseEndpoint(store));
  // Programs pass the port on to other hosts, so all take the same if they can.
  if (world.rank() != 0 && options.local_store &&
      !serve(roster.store.port).ok()) {
    MUSTER_RETURN_IF_ERROR(serve(0));
  }
  return agreement;
}

}  // namespace muster::agent
