// What stands in for the NCCL backend in a build without it.
#ifndef USE_NCCL
#include "comm/nccl_backend.h"
#include "muster/nccl.h"

namespace muster {
namespace {

absl::Status NotBuilt() {
  return absl::NotFoundError(
      "muster was built without the nccl backend; set CUDA_HOME and NCCL_HOME "
      "to "
      "where their headers are, and build again with MUSTER_USE_NCCL=1");
}

}  // namespace

absl::StatusOr<ncclComm*> CreateNcclComm(const Group&, int, Timeout) {
  return NotBuilt();
}

absl::StatusOr<std::vector<std::shared_ptr<internal::Comm>>>
internal::CreateNcclComms(const Setup&,
                          const std::vector<std::optional<int>>&) {
  return NotBuilt();
}

void internal::LaunchTogether(const std::function<void()>& calls) { calls(); }

}  // namespace muster
#endif  // USE_NCCL
