#ifndef MUSTER_CLI_SWEEP_H_
#define MUSTER_CLI_SWEEP_H_

#include "absl/status/status.h"
#include "muster/communicator.h"

namespace muster::cli {

// Collective, and blocks. Times all-reduces from 4 B to 64 MiB, and prints them
// on rank 0.
absl::Status Sweep(Communicator& comm);

}  // namespace muster::cli

#endif  // MUSTER_CLI_SWEEP_H_
