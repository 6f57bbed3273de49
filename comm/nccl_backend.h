// What comm/nccl offers. It offers it even without NCCL, as an error.
#ifndef MUSTER_COMM_NCCL_BACKEND_H_
#define MUSTER_COMM_NCCL_BACKEND_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/comm.h"

namespace muster::internal {

// Collective, and blocks. An empty entry of `devices` is the default GPU.
absl::StatusOr<std::vector<std::shared_ptr<Comm>>> CreateNcclComms(
    const Setup& setup, const std::vector<std::optional<int>>& devices);

// As Communicator::Together.
void LaunchTogether(const std::function<void()>& calls);

}  // namespace muster::internal

#endif  // MUSTER_COMM_NCCL_BACKEND_H_
