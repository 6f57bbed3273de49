// The parts of `muster run` that the plug-ins for PyTorch use.
#include "agent/embed.h"
#include "agent/roster.h"
#include "client/route.h"
#include "python/bindings/casters.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::python {
namespace {

struct TcpStore {
  Blocking<std::unique_ptr<tcpstore::Listener>> listener;
  wire::Endpoint endpoint;
};

using Embedded = Blocking<std::unique_ptr<server::Server>>;

absl::StatusOr<std::unique_ptr<server::Server>> Embed(
    const std::string& endpoint, bool insist, Timeout last_call) {
  server::ServerOptions options;
  MUSTER_ASSIGN_OR_RETURN(options.listen, wire::ParseEndpoint(endpoint));
  MUSTER_ASSIGN_OR_RETURN(options.security,
                          transport::LoadSecurity("", std::nullopt));
  if (last_call) options.core.last_call = *last_call;
  // A user of a shared daemon cannot be a coordinator.
  if (options.security && options.security->issued) return nullptr;
  return agent::Embed(std::move(options), insist);
}

tcpstore::Gate LocalGate() {
  return {.name_local = [](uint64_t) {
    return "a process on host " + wire::HostName();
  }};
}

}  // namespace

void BindLaunchers(nb::module_& module) {
  nb::class_<TcpStore>(module, "TcpStore",
                       "Where PyTorch's clients reach a group's store, for as "
                       "long as this lives.")
      .def_prop_ro("host",
                   [](const TcpStore& self) { return self.endpoint.host; })
      .def_prop_ro("port",
                   [](const TcpStore& self) { return self.endpoint.port; });
  module.def(
      "serve_here",
      [](const Group& group) {
        auto listener = Block([&] {
          return tcpstore::Listener::Start({"127.0.0.1"}, group, LocalGate(),
                                           wire::Log);
        });
        const int port = listener->port();
        return TcpStore{Blocking(std::move(listener)), {"127.0.0.1", port}};
      },
      "group"_a, "Serves the group's store to this host.");
  module.def(
      "serve_on_first_host",
      [](const Blocking<Worker>& worker, const std::string& coordinator,
         const std::string& address) {
        const wire::Endpoint towards =
            Unwrap(wire::ParseEndpoints(coordinator)).front();
        agent::Agreement agreed = Block([&] {
          return agent::Agree(
              *worker, {.processes = 0, .local_address = address},
              internal::AddressTowards(towards), 0, LocalGate(), wire::Log);
        });
        return TcpStore{Blocking(std::move(agreed.listener)),
                        agreed.roster.store};
      },
      "worker"_a, "coordinator"_a, "address"_a,
      "Collective. Rank 0 serves the generation's store to all its hosts.");

  nb::class_<Embedded>(
      module, "Embedded",
      "A coordinator in this process, for as long as this lives.")
      .def_prop_ro(
          "port", [](const Embedded& self) { return (*self)->endpoint().port; })
      .def_prop_ro("has_ranks",
                   [](const Embedded& self) { return (*self)->HasRanks(); });
  module.def(
      "embed",
      [](const std::string& endpoint, bool insist, Timeout last_call) {
        auto server = Block([&] { return Embed(endpoint, insist, last_call); });
        return server == nullptr ? std::nullopt
                                 : std::optional(Embedded(std::move(server)));
      },
      "endpoint"_a, "insist"_a, "last_call"_a.none(),
      "Returns None unless the endpoint is a free port of this host.");
}

}  // namespace muster::python
