// A stand-in for NCCL and the CUDA driver, with host memory for a GPU's and a
// thread for each stream. It keeps NCCL's awkward side: an id is good once, a
// dead peer is a hang, a mismatch hangs or corrupts, an abort completes a
// stream over garbage, and a call that breaks the rules for handles ends the
// process.
//
//   FAKE_GPU_COUNT     GPUs that the process sees; 16 by default
//   FAKE_GPU_NAME      goes into their UUIDs; MUSTER_HOST by default
//   FAKE_NCCL_VERSION  as ncclGetVersion gives it
//   FAKE_NCCL_HANG     "init" or "abort": that call says so, and never ends
//   FAKE_NCCL_TRACE    if set, each init prints its arguments
#ifndef MUSTER_TESTS_FAKE_GPU_STREAM_H_
#define MUSTER_TESTS_FAKE_GPU_STREAM_H_
#ifdef USE_NCCL

#include <cuda.h>

#include <functional>
#include <string>

namespace muster::fake {

// Runs `task` after what is already on the stream. Null is the default stream
// of the calling thread's current GPU.
void Enqueue(CUstream stream, std::function<void()> task);

// Ends the process unless `condition` holds.
void Require(bool condition, const char* rule);

bool HasCurrentGpu();
std::string Setting(const char* name, const char* otherwise = "");

}  // namespace muster::fake

#endif  // USE_NCCL
#endif  // MUSTER_TESTS_FAKE_GPU_STREAM_H_
