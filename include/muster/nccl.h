// For engines that call NCCL themselves.
#ifndef MUSTER_NCCL_H_
#define MUSTER_NCCL_H_

#include "absl/status/statusor.h"
#include "muster/group.h"

struct ncclComm;

namespace muster {

// Returns an ordinary, blocking ncclComm_t on GPU `device`, with the ranks of
// `group`. Collective; blocks until it is ready, a member dies or `timeout`
// passes. Errors are those of Communicator::Create.
//
// The caller owns it: muster never aborts or frees it. Use Group::OnFailure to
// hear of deaths. muster uses the copy of NCCL that the process has loaded.
absl::StatusOr<ncclComm*> CreateNcclComm(const Group& group, int device,
                                         Timeout timeout = {});

}  // namespace muster

#endif  // MUSTER_NCCL_H_
