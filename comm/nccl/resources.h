#ifndef MUSTER_COMM_NCCL_RESOURCES_H_
#define MUSTER_COMM_NCCL_RESOURCES_H_
#ifdef USE_NCCL

#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/nccl/library.h"
#include "wire/error.h"

namespace muster::internal {

// Events and pinned memory of one GPU, for reuse. Freeing pinned memory waits
// for the whole GPU, so that is left until the pool and all that it has lent
// are gone. Thread-safe.
class Resources : public std::enable_shared_from_this<Resources> {
 public:
  explicit Resources(const Gpu& gpu) : gpu_(gpu) {}

  ~Resources() {
    const OnGpu current(gpu_);
    for (CUevent event : events_) gpu_.lib->cuEventDestroy(event);
    for (const auto& [bytes, memory] : pinned_) gpu_.lib->cuMemFreeHost(memory);
  }

  absl::StatusOr<std::shared_ptr<CUevent_st>> Event() {
    const std::scoped_lock lock(mutex_);
    CUevent event = nullptr;
    if (events_.empty()) {
      const OnGpu current(gpu_);
      MUSTER_RETURN_IF_ERROR(gpu_.lib->Check(
          gpu_.lib->cuEventCreate(&event, CU_EVENT_DISABLE_TIMING),
          "cuEventCreate"));
    } else {
      event = events_.back();
      events_.pop_back();
    }
    return std::shared_ptr<CUevent_st>(
        event, [self = shared_from_this()](CUevent back) {
          const std::scoped_lock returning(self->mutex_);
          self->events_.push_back(back);
        });
  }

  absl::StatusOr<std::shared_ptr<void>> Pinned(size_t bytes) {
    bytes = std::bit_ceil(std::min(bytes, SIZE_MAX / 2));
    const std::scoped_lock lock(mutex_);
    void* memory = nullptr;
    if (auto node = pinned_.extract(bytes)) {
      memory = node.mapped();
    } else {
      const OnGpu current(gpu_);
      MUSTER_RETURN_IF_ERROR(gpu_.lib->Check(
          gpu_.lib->cuMemAllocHost(&memory, bytes), "cuMemAllocHost"));
    }
    return std::shared_ptr<void>(
        memory, [self = shared_from_this(), bytes](void* back) {
          const std::scoped_lock returning(self->mutex_);
          self->pinned_.emplace(bytes, back);
        });
  }

 private:
  const Gpu gpu_;
  std::mutex mutex_;
  std::vector<CUevent> events_;
  std::multimap<size_t, void*> pinned_;
};

}  // namespace muster::internal

#endif  // USE_NCCL
#endif  // MUSTER_COMM_NCCL_RESOURCES_H_
