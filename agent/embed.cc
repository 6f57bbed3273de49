#include "agent/embed.h"

#include <utility>

#include "client/route.h"

namespace muster::agent {

std::unique_ptr<server::Server> Embed(server::ServerOptions options,
                                      bool insist) {
  options.core.embedded = true;
  const wire::Endpoint& endpoint = options.listen;
  const bool named_loopback = wire::IsLoopback(endpoint.host);
  // A host's own name often resolves to loopback there, which others cannot
  // use.
  const bool anywhere =
      !named_loopback && wire::IsLoopback(internal::AddressTowards(endpoint));
  if (!anywhere) {
    if (auto server = server::Server::Start(options); server.ok()) {
      return *std::move(server);
    }
    if (named_loopback || !insist) return nullptr;
  }
  options.listen.host = "0.0.0.0";
  return server::Server::Start(options).value_or(nullptr);
}

}  // namespace muster::agent
