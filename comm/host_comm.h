#ifndef MUSTER_COMM_HOST_COMM_H_
#define MUSTER_COMM_HOST_COMM_H_

#include <memory>

#include "absl/status/statusor.h"
#include "comm/comm.h"

namespace muster::internal {

// Collective, and blocks. Connects the backend of the table that `setup` names.
// Its operations run on threads of their own: one for collectives, and one for
// each peer and direction that is in use.
absl::StatusOr<std::shared_ptr<Comm>> CreateHostComm(Setup setup);

}  // namespace muster::internal

#endif  // MUSTER_COMM_HOST_COMM_H_
