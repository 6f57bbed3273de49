// Which of this host's addresses its peers can reach. All thread-safe.
#ifndef MUSTER_CLIENT_ROUTE_H_
#define MUSTER_CLIENT_ROUTE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/group.h"
#include "wire/endpoint.h"

namespace muster::internal {

// The source address of the route to `endpoint`, or "". Blocks to resolve its
// name, but sends it nothing.
std::string AddressTowards(const wire::Endpoint& endpoint);

// Collective, and blocks. Returns `own`, unless that is loopback, as it may be
// beside the coordinator, and some peer's is not: then the route to that peer.
absl::StatusOr<std::string> ChooseAddress(const Group& group, std::string own,
                                          absl::Duration timeout);

struct Interface {
  std::string name;
  std::string address;
};
std::vector<Interface> ListInterfaces();

// "eth0 10.0.0.5, lo 127.0.0.1", for errors about the choice of an interface.
std::string DescribeInterfaces();

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_ROUTE_H_
