// From torchrun's flags, as they were typed, to what they mean here.
#ifndef MUSTER_AGENT_REQUEST_H_
#define MUSTER_AGENT_REQUEST_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/options.h"
#include "client/launch.h"

namespace muster::agent {

// A string is empty if its flag was not given.
struct LaunchRequest {
  LaunchOptions options;  // With the flags that need no interpreting.
  std::string nnodes;
  std::string nproc_per_node;
  bool standalone = false;
  std::string rdzv_backend;
  std::string rdzv_endpoint;
  std::string rdzv_id;
  std::string rdzv_conf;
  std::string master_addr;
  std::string master_port;
  std::string node_rank;
  std::string max_restarts;
  bool module = false;
  bool no_python = false;
  bool run_path = false;
  std::string redirects;
  std::string tee;
  std::string local_ranks_filter;
  std::string stdout_filters;
  std::string stderr_filters;
  std::string signals;
  std::string numa_binding;
  bool virtual_local_rank = false;
};

// InvalidArgument names the flag at fault. Adds to `notes` what has no effect.
// It may block as ListGpus does.
absl::StatusOr<LaunchOptions> Interpret(const LaunchRequest& request,
                                        const internal::Environment& env,
                                        std::vector<std::string>& notes);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_REQUEST_H_
