#ifndef MUSTER_COMM_NCCL_PRECHECK_H_
#define MUSTER_COMM_NCCL_PRECHECK_H_
#ifdef USE_NCCL

#include "comm/comm.h"

namespace muster::internal {

// Checking mode's comparison of a call, through the coordinator, before NCCL
// sees it. A process announces the calls of all its ranks before it verifies
// any. Announce does not block; Verify waits for the other ranks.
void Announce(const Comm& comm, const Task& task);
absl::Status Verify(const Comm& comm, const Task& task);

}  // namespace muster::internal

#endif  // USE_NCCL
#endif  // MUSTER_COMM_NCCL_PRECHECK_H_
