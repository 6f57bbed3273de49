// This host's GPUs and processors.
#ifndef MUSTER_AGENT_DEVICES_H_
#define MUSTER_AGENT_DEVICES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::agent {

// The PCI addresses of the GPUs that CUDA shows, in its order. It blocks while
// a child process asks the driver, so call it before any thread has been
// started.
std::vector<std::string> ListGpus();

// The processors that this process may use.
std::vector<int> AllowedCpus();

// For each of `gpus`, the processors of `allowed` to bind its worker to. `mode`
// is one of torchrun's: node, socket, exclusive or core-complex. `sys` is where
// sysfs is.
absl::StatusOr<std::vector<std::vector<int>>> CpusNear(
    const std::vector<std::string>& gpus, std::string_view mode,
    const std::vector<int>& allowed, const std::string& sys = "/sys");

}  // namespace muster::agent

#endif  // MUSTER_AGENT_DEVICES_H_
