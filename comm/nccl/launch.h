#ifndef MUSTER_COMM_NCCL_LAUNCH_H_
#define MUSTER_COMM_NCCL_LAUNCH_H_
#ifdef USE_NCCL

#include <memory>
#include <vector>

#include "comm/comm.h"
#include "comm/nccl/resources.h"
#include "comm/plan.h"

namespace muster::internal {

// What one operation puts on its stream, in three steps so that the middle ones
// of several can share an NCCL group. Not thread-safe until End has returned.
class StreamLaunch final : public Target {
 public:
  // `task` must outlive it.
  StreamLaunch(const Task& task, const Gpu& gpu, Resources& resources,
               int own_rank, int ranks);
  // Waits for the GPU if the launch failed with scratch memory allocated.
  ~StreamLaunch() override;

  // `balance` is the sum of this rank's Balance() so far. With `watch`, the
  // inputs are copied before and after, to be compared.
  absl::Status Begin(uint64_t balance, bool watch);
  bool needs_group() const { return plan_.primitive.messages.size() > 1; }
  absl::Status Communicate(ncclComm_t comm);
  // Call it once NCCL has enqueued its part. It frees the scratch memory.
  absl::Status End();

  // Null until End has succeeded.
  CUevent event() const { return event_.get(); }

  // Valid once the event has completed.
  bool RanksAgree() const;
  bool InputsChanged() const;

  bool Supports(Primitive::Kind kind, DataType type,
                size_t count) const override;
  void* Scratch(size_t bytes) override;

 private:
  // What a barrier gathers from each rank.
  struct Tally {
    uint64_t digest;
    uint64_t balance;
  };
  struct Watched {
    size_t bytes;
    std::shared_ptr<void> before;
    std::shared_ptr<void> after;
  };

  absl::Status PlanBarrier(uint64_t balance);
  absl::Status WatchInputs();
  absl::Status Copy(const std::vector<LocalStep>& steps);

  const Task& task_;
  const Gpu gpu_;
  Resources& resources_;
  Plan plan_;
  std::vector<CUdeviceptr> scratch_;
  absl::Status scratch_status_;
  std::shared_ptr<void> tallies_;  // This rank's, and then everyone's.
  std::vector<Watched> watched_;
  std::shared_ptr<CUevent_st> event_;
};

}  // namespace muster::internal

#endif  // USE_NCCL
#endif  // MUSTER_COMM_NCCL_LAUNCH_H_
