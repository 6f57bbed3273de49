#ifdef USE_NCCL
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/fake_gpu/stream.h"

// Streams and contexts are never freed.
struct CUstream_st {
  std::mutex mutex;
  std::deque<std::function<void()>> tasks;
  bool running = false;
};
struct CUctx_st {
  CUstream_st stream;
};
struct CUevent_st {
  std::shared_future<void> reached;
};

namespace muster::fake {
namespace {

thread_local std::vector<CUcontext> current;

void Drain(CUstream stream) {
  std::unique_lock lock(stream->mutex);
  while (!stream->tasks.empty()) {
    const std::function<void()> task = std::move(stream->tasks.front());
    stream->tasks.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
  stream->running = false;
}

std::shared_future<void> Mark(CUstream stream) {
  auto reached = std::make_shared<std::promise<void>>();
  std::shared_future<void> future = reached->get_future();
  Enqueue(stream, [reached] { reached->set_value(); });
  return future;
}

void* ToPointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

void Enqueue(CUstream stream, std::function<void()> task) {
  Require(stream != nullptr || HasCurrentGpu(),
          "the default stream needs a current GPU");
  if (stream == nullptr) stream = &current.back()->stream;
  const std::scoped_lock lock(stream->mutex);
  stream->tasks.push_back(std::move(task));
  if (!stream->running) std::thread(Drain, stream).detach();
  stream->running = true;
}

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "fake GPU: a rule was broken: %s\n", rule);
  std::abort();
}

bool HasCurrentGpu() { return !current.empty(); }

std::string Setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

extern "C" {
// NOLINTBEGIN(readability-identifier-naming)

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "fake error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = std::stoi(Setting("FAKE_GPU_COUNT", "16"));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  *uuid = {};
  Setting("FAKE_GPU_NAME", Setting("MUSTER_HOST").c_str())
      .copy(uuid->bytes, 15);
  uuid->bytes[15] = static_cast<char>(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  static auto* const kContexts = new std::array<CUctx_st, 256>;
  *context = &kContexts->at(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  current.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext*) {
  current.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  *stream = new CUstream_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  Mark(stream).wait();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  Enqueue(stream, [reached = event->reached] { reached.wait(); });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  event->reached = Mark(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  return event->reached.wait_for(std::chrono::seconds(0)) ==
                 std::future_status::ready
             ? CUDA_SUCCESS
             : CUDA_ERROR_NOT_READY;
}

CUresult cuMemAllocHost(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  return *memory == nullptr ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

// Like the real one, it waits for the work that may be using the memory.
CUresult cuMemFreeHost(void* memory) {
  cuStreamSynchronize(nullptr);
  std::free(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return cuMemAllocHost(reinterpret_cast<void**>(address), bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  return cuMemFreeHost(ToPointer(address));
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream) {
  return cuMemAlloc(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  Enqueue(stream, [address] { std::free(ToPointer(address)); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  Require(to + bytes <= from || from + bytes <= to,
          "a copy's ranges must not overlap");
  Enqueue(stream, [=] { std::memcpy(ToPointer(to), ToPointer(from), bytes); });
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)
}  // extern "C"

}  // namespace muster::fake
#endif  // USE_NCCL
