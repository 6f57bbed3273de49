// Operators' calls to the coordinators that the user's launchers embed on this
// host. Each has an abstract Unix socket for them, which is found by its name.
#ifndef MUSTER_TRANSPORT_LOCAL_OPERATIONS_H_
#define MUSTER_TRANSPORT_LOCAL_OPERATIONS_H_

#include <memory>
#include <vector>

#include "transport/link.h"
#include "transport/operations.h"

namespace muster::transport {

absl::StatusOr<std::unique_ptr<Listener>> ListenForLocalOperators(
    Operate operate);

// One for each coordinator. A call takes 10 seconds at most.
std::vector<Operate> FindLocalCoordinators();

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_LOCAL_OPERATIONS_H_
