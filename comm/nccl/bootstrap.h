// What ranks agree on before they enter NCCL, where a mistake is a hang.
#ifndef MUSTER_COMM_NCCL_BOOTSTRAP_H_
#define MUSTER_COMM_NCCL_BOOTSTRAP_H_
#ifdef USE_NCCL

#include <optional>
#include <string>
#include <vector>

#include "comm/comm.h"
#include "comm/nccl/library.h"

namespace muster::internal {

struct Bootstrap {
  std::vector<Gpu> gpus;
  int first_rank = 0;  // That of gpus[0]; the others follow.
  int size = 0;
  std::vector<ncclUniqueId> ids;  // Fresh, and good for one attempt.
  // The hosts' interfaces, to append to an error in init.
  std::string network;

  // Starts the communicator of gpus[i], which must be the current GPU.
  ncclResult_t Init(size_t i, bool blocking, ncclComm_t* comm);
};

// Collective on setup.group, and blocks. FailedPrecondition, the same on all
// ranks, if any has no NCCL or GPU, shares its GPU, has another version or has
// a setting that muster cannot work with.
absl::StatusOr<Bootstrap> Prepare(
    const Setup& setup, const std::vector<std::optional<int>>& devices,
    bool blocking);

}  // namespace muster::internal

#endif  // USE_NCCL
#endif  // MUSTER_COMM_NCCL_BOOTSTRAP_H_
