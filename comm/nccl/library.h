// NCCL and the CUDA driver, loaded at run time. All of this is thread-safe.
#ifndef MUSTER_COMM_NCCL_LIBRARY_H_
#define MUSTER_COMM_NCCL_LIBRARY_H_
#ifdef USE_NCCL

#include <cuda.h>
#include <nccl.h>

#include <string_view>

#include "absl/status/statusor.h"

#define MUSTER_NCCL_FUNCTIONS(X) \
  X(ncclGetVersion)              \
  X(ncclGetUniqueId)             \
  X(ncclGetErrorString)          \
  X(ncclGetLastError)            \
  X(ncclCommInitRankConfig)      \
  X(ncclCommGetAsyncError)       \
  X(ncclCommFinalize)            \
  X(ncclCommDestroy)             \
  X(ncclCommAbort)               \
  X(ncclGroupStart)              \
  X(ncclGroupEnd)                \
  X(ncclAllReduce)               \
  X(ncclReduce)                  \
  X(ncclBroadcast)               \
  X(ncclAllGather)               \
  X(ncclReduceScatter)           \
  X(ncclSend)                    \
  X(ncclRecv)

// cuda.h renames some of these to their latest versions, here as everywhere.
#define MUSTER_CUDA_FUNCTIONS(X) \
  X(cuInit)                      \
  X(cuGetErrorString)            \
  X(cuDeviceGetCount)            \
  X(cuDeviceGet)                 \
  X(cuDeviceGetUuid)             \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuCtxPushCurrent)            \
  X(cuCtxPopCurrent)             \
  X(cuEventCreate)               \
  X(cuEventDestroy)              \
  X(cuEventRecord)               \
  X(cuEventQuery)                \
  X(cuStreamWaitEvent)           \
  X(cuStreamIsCapturing)         \
  X(cuStreamSynchronize)         \
  X(cuMemAlloc)                  \
  X(cuMemFree)                   \
  X(cuMemAllocAsync)             \
  X(cuMemFreeAsync)              \
  X(cuMemAllocHost)              \
  X(cuMemFreeHost)               \
  X(cuMemcpyAsync)

namespace muster::internal {

struct Library {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MUSTER_POINTER(name) decltype(&::name) name = nullptr;
  MUSTER_NCCL_FUNCTIONS(MUSTER_POINTER)
  MUSTER_CUDA_FUNCTIONS(MUSTER_POINTER)
#undef MUSTER_POINTER
  // Null before NCCL 2.23.
  ncclResult_t (*init_scalable)(ncclComm_t*, int, int, int, ncclUniqueId*,
                                ncclConfig_t*) = nullptr;
  int version = 0;

  // ncclInProgress is no error. One that a peer may have caused is Unavailable.
  absl::Status Check(ncclResult_t result, std::string_view what) const;
  absl::Status Check(CUresult result, std::string_view what) const;
};

// Loads and initializes both, once. NCCL is the copy that the process already
// has, or else MUSTER_NCCL_LIBRARY, or else libnccl.so.2. FailedPrecondition
// if there is none, or no usable driver.
absl::StatusOr<const Library*> LoadLibrary();

// A GPU and its primary context, which is never released.
struct Gpu {
  const Library* lib = nullptr;
  int index = 0;
  CUcontext context = nullptr;
};

// Makes a GPU the calling thread's current one for as long as it lives.
class OnGpu {
 public:
  explicit OnGpu(const Gpu& gpu) : lib_(*gpu.lib) {
    lib_.cuCtxPushCurrent(gpu.context);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() {
    CUcontext context = nullptr;
    lib_.cuCtxPopCurrent(&context);
  }

 private:
  const Library& lib_;
};

}  // namespace muster::internal

#endif  // USE_NCCL
#endif  // MUSTER_COMM_NCCL_LIBRARY_H_
