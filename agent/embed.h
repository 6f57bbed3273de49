#ifndef MUSTER_AGENT_EMBED_H_
#define MUSTER_AGENT_EMBED_H_

#include <memory>

#include "server/server.h"

namespace muster::agent {

// Starts an embedded coordinator, if `options.listen` is a free port of this
// host. Returns null if it is another host's, or another launcher's. With
// `insist`, an address that is not this host's is taken for a translated one.
// Blocks to resolve the name.
std::unique_ptr<server::Server> Embed(server::ServerOptions options,
                                      bool insist);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_EMBED_H_
