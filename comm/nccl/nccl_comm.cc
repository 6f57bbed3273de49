// nccl_backend.h. Operations are enqueued by the calling thread. A watchdog for
// each communicator notices their end, errors and deadlines, and does the
// abort.
#ifdef USE_NCCL
#include <algorithm>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/task_queue.h"
#include "comm/nccl/bootstrap.h"
#include "comm/nccl/handle.h"
#include "comm/nccl/launch.h"
#include "comm/nccl/precheck.h"
#include "comm/nccl_backend.h"
#include "muster/interrupt.h"
#include "wire/condition.h"

namespace muster::internal {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(20);

// An abort can let a peer's kernel end over garbage, so the peers get this long
// to hear of the failure first.
constexpr absl::Duration kAbortGrace = absl::Milliseconds(20);
// For a communicator that is dropped without Close: how long its last sends
// have to leave before it is aborted.
constexpr absl::Duration kFlushTimeout = absl::Seconds(2);

class NcclComm;

struct Deferred {
  std::shared_ptr<NcclComm> comm;
  std::shared_ptr<Task> task;
};
thread_local std::vector<Deferred>* together = nullptr;

class NcclComm final : public Comm {
 public:
  NcclComm(const Setup& setup, const Gpu& gpu, int rank, int size)
      : Comm(setup, rank, size, gpu.index),
        gpu_(gpu),
        lib_(*gpu.lib),
        resources_(std::make_shared<Resources>(gpu)),
        handle_(gpu) {}

  static absl::Status InitAll(
      const std::vector<std::shared_ptr<NcclComm>>& comms,
      Bootstrap& bootstrap) {
    NcclComm& first = *comms[0];
    const Library& lib = first.lib_;
    const Instant start = MonotonicNow();
    absl::Status status;
    if (comms.size() > 1) lib.ncclGroupStart();
    for (size_t i = 0; i < comms.size(); ++i) {
      first.setup().group.state().Observe(comms[i]);
      const OnGpu current(comms[i]->gpu_);
      status.Update(lib.Check(
          bootstrap.Init(i, false, &comms[i]->handle_.raw()), "init"));
    }
    if (comms.size() > 1) status.Update(lib.Check(lib.ncclGroupEnd(), "init"));
    for (const auto& comm : comms) {
      if (status.ok()) status = comm->AwaitInit(start);
    }
    if (!status.ok()) {
      status = first.Report(wire::Annotate("", status, bootstrap.network));
    }
    for (const auto& comm : comms) {
      if (!status.ok()) comm->OnEnd(status);
      std::thread([comm] { comm->Watch(); }).detach();
    }
    return status;
  }

  static void LaunchAll(const std::vector<Deferred>& all) {
    absl::Status status;
    for (const auto& [comm, task] : all) {
      if (comm->setup().check) Announce(*comm, *task);
    }
    for (const auto& [comm, task] : all) {
      if (status.ok() && comm->setup().check) status = Verify(*comm, *task);
    }
    if (status.ok()) status = Enqueue(all);
    for (const auto& [comm, task] : all) {
      if (!status.ok()) comm->Report(status).IgnoreError();
      {
        const std::scoped_lock lock(comm->tasks_mutex_);
        comm->tasks_.push_back(task);
      }
      if (!status.ok() || comm->failed()) comm->Finish(*task);
    }
  }

  absl::Status OrderBefore(Task& task, Stream stream) override {
    if (!task.on_stream) return Unlaunched();
    const OnGpu current(gpu_);
    return lib_.Check(lib_.cuStreamWaitEvent(stream, LaunchOf(task).event(), 0),
                      "cuStreamWaitEvent");
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) override {
    const OnGpu current(gpu_);
    CUdeviceptr memory = 0;
    MUSTER_RETURN_IF_ERROR(lib_.Check(
        lib_.cuMemAlloc(&memory, std::max<size_t>(bytes, 1)), "cuMemAlloc"));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return std::shared_ptr<void>(reinterpret_cast<void*>(memory),
                                 [gpu = gpu_, memory](void*) {
                                   const OnGpu freeing(gpu);
                                   gpu.lib->cuMemFree(memory);
                                 });
  }

  absl::StatusOr<std::shared_ptr<void>> AllocateHost(size_t bytes) override {
    return resources_->Pinned(bytes);
  }

  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    const OnGpu current(gpu_);
    MUSTER_RETURN_IF_ERROR(lib_.Check(
        lib_.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to),
                           reinterpret_cast<CUdeviceptr>(from), bytes, nullptr),
        "a copy"));
    // If the stream is stuck in a collective, the watchdog aborts that.
    return lib_.Check(lib_.cuStreamSynchronize(nullptr), "a copy");
  }

 private:
  static StreamLaunch& LaunchOf(Task& task) {
    return *static_cast<StreamLaunch*>(task.attachment.get());
  }

  static absl::Status Unlaunched() {
    return wire::Invalid(
        "work that is begun inside Together starts only after it");
  }

  static absl::Status Enqueue(const std::vector<Deferred>& all) {
    // In order of address, so that two threads cannot deadlock.
    absl::InlinedVector<NcclComm*, 1> comms;
    for (const Deferred& each : all) comms.push_back(each.comm.get());
    std::ranges::sort(comms);
    comms.erase(std::unique(comms.begin(), comms.end()), comms.end());
    absl::InlinedVector<std::unique_lock<std::mutex>, 1> locks;
    for (NcclComm* comm : comms) {
      locks.emplace_back(comm->enqueue_mutex_);
      MUSTER_RETURN_IF_ERROR(comm->status());
    }
    for (const auto& [comm, task] : all) {
      auto launch = std::make_shared<StreamLaunch>(
          *task, comm->gpu_, *comm->resources_, comm->rank(), comm->size());
      task->attachment = launch;
      comm->balance_ += Balance(task->operation, comm->rank());
      MUSTER_RETURN_IF_ERROR(
          launch->Begin(comm->balance_, comm->setup().check));
    }
    MUSTER_RETURN_IF_ERROR(Communicate(comms, all));
    for (const auto& [comm, task] : all) {
      MUSTER_RETURN_IF_ERROR(
          comm->Settle("enqueueing an operation", task->start));
      MUSTER_RETURN_IF_ERROR(LaunchOf(*task).End());
      task->on_stream = true;
    }
    return absl::OkStatus();
  }

  static absl::Status Communicate(absl::Span<NcclComm* const> comms,
                                  const std::vector<Deferred>& all) {
    absl::InlinedVector<std::unique_lock<std::mutex>, 1> locks;
    for (NcclComm* comm : comms) {
      locks.push_back(comm->handle_.Lock());
      if (comm->handle_.raw() == nullptr) return comm->status();
    }
    const bool grouped = all.size() > 1 || LaunchOf(*all[0].task).needs_group();
    const Library& lib = comms[0]->lib_;
    absl::Status status;
    if (grouped) lib.ncclGroupStart();
    for (const auto& [comm, task] : all) {
      status.Update(LaunchOf(*task).Communicate(comm->handle_.raw()));
    }
    if (grouped) status.Update(lib.Check(lib.ncclGroupEnd(), "an operation"));
    return status;
  }

  // Cancelled at `until`.
  absl::Status Settle(std::string_view what, Instant start,
                      Instant until = kNever) {
    const absl::Status settled =
        handle_.Settle(what, start + setup().timeout,
                       [&] { return failed() || MonotonicNow() > until; });
    return failed() ? status() : settled;
  }

  absl::Status AwaitInit(Instant start) {
    absl::Status outcome;
    const bool ended = Interruptible::Await(kNever, [&](absl::Duration most) {
      outcome = Settle("init", start, MonotonicNow() + most);
      return failed() || !absl::IsCancelled(outcome);
    });
    return ended ? outcome : absl::CancelledError("init was interrupted");
  }

  void Launch(const std::shared_ptr<Task>& task) override {
    Deferred deferred{std::static_pointer_cast<NcclComm>(shared_from_this()),
                      task};
    if (together != nullptr) {
      together->push_back(std::move(deferred));
    } else {
      LaunchAll({std::move(deferred)});
    }
  }

  // Finishes the task if it has ended well. An error is for the watchdog.
  absl::Status Reap(Task& task) {
    if (!task.on_stream) return absl::OkStatus();
    const StreamLaunch& launch = LaunchOf(task);
    const OnGpu current(gpu_);
    const CUresult result = lib_.cuEventQuery(launch.event());
    if (result == CUDA_ERROR_NOT_READY) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(lib_.Check(result, "an operation"));
    if (launch.InputsChanged()) return Changed(task);
    if (!launch.RanksAgree()) {
      return absl::DataLossError(
          absl::StrCat("ranks disagree on one of their first ", task.number,
                       " collectives, on the sizes in an all-to-all or on the "
                       "number of messages; MUSTER_CHECK=1 shows where"));
    }
    // A kernel also ends when NCCL gives up on a peer.
    MUSTER_RETURN_IF_ERROR(handle_.State("an operation").status());
    Finish(task);
    return absl::OkStatus();
  }

  void Await(Task& task, Instant deadline) override {
    const Instant start = MonotonicNow();
    while (!task.done) {
      if (together != nullptr && !task.on_stream && deadline > start) {
        OnEnd(Unlaunched());
      }
      if (failed()) {
        Finish(task);
      } else {
        Reap(task).IgnoreError();
      }
      if (task.done || MonotonicNow() >= deadline) return;
      Pause(start);
    }
  }

  // Returns the first error that it finds.
  absl::Status Inspect() {
    std::unique_lock lock(tasks_mutex_);
    std::vector<std::shared_ptr<Task>> ended;
    // After a failure, a task is done while its kernel may still run.
    std::erase_if(tasks_, [&](std::shared_ptr<Task>& task) {
      if (!task->done || failed()) return false;
      ended.push_back(std::move(task));
      return true;
    });
    const std::vector<std::shared_ptr<Task>> tasks = tasks_;
    lock.unlock();
    if (!ended.empty()) disposal_.Post([ended = std::move(ended)] {});
    for (const auto& task : tasks) {
      MUSTER_RETURN_IF_ERROR(Reap(*task));
      if (!task->done && MonotonicNow() > task->start + setup().timeout) {
        return TimedOut(*task, setup().timeout);
      }
    }
    return tasks.empty() ? absl::OkStatus()
                         : handle_.State("an operation").status();
  }

  absl::Status Report(const absl::Status& error) {
    if (absl::IsUnavailable(error)) return FailAfter(DeathPatience(), error);
    if (!absl::IsDataLoss(error)) return Fail(error);
    // The digests on the heartbeats will show which call it was.
    return FailAfter(2 * Heartbeat(),
                     absl::InvalidArgumentError(error.message()));
  }

  void Watch() {
    std::unique_lock lock(tasks_mutex_);
    while (!wake_.WaitUntil(lock, MonotonicNow() + kWatchInterval,
                            [this] { return stopping_; })) {
      lock.unlock();
      if (absl::Status error = Inspect(); !error.ok()) {
        Report(error).IgnoreError();
      }
      lock.lock();
    }
    // The tasks keep their memory until the abort has stopped their kernels.
    const std::vector<std::shared_ptr<Task>> tasks = std::move(tasks_);
    const std::shared_ptr<void> ending = std::move(ending_);
    lock.unlock();
    for (const auto& task : tasks) Finish(*task);
    if (failed()) {
      absl::SleepFor(kAbortGrace);
    } else {
      handle_.Destroy(kFlushTimeout, [] { return false; }).IgnoreError();
    }
    handle_.Abort();
  }

  void Abort() override {
    const std::scoped_lock lock(tasks_mutex_);
    if (!std::exchange(stopping_, true)) ending_ = DelayExit();
    wake_.NotifyAll();
  }

  absl::Status Release(bool agreed) override {
    absl::Status released;
    if (agreed) {
      released = handle_.Destroy(setup().timeout, [this] { return failed(); });
    }
    Abort();
    return released.ok() || !failed() ? released : status();
  }

  const Gpu gpu_;
  const Library& lib_;
  const std::shared_ptr<Resources> resources_;
  Handle handle_;

  std::mutex enqueue_mutex_;
  uint64_t balance_ = 0;

  std::mutex tasks_mutex_;
  Condition wake_;
  std::vector<std::shared_ptr<Task>> tasks_;  // Those that NCCL may be using.
  bool stopping_ = false;
  std::shared_ptr<void> ending_;
  // Freeing a task's memory waits for the GPU, which the watchdog must not.
  TaskQueue disposal_;
};

}  // namespace

absl::StatusOr<std::vector<std::shared_ptr<Comm>>> CreateNcclComms(
    const Setup& setup, const std::vector<std::optional<int>>& devices) {
  MUSTER_ASSIGN_OR_RETURN(Bootstrap bootstrap,
                          Prepare(setup, devices, /*blocking=*/false));
  std::vector<std::shared_ptr<NcclComm>> comms;
  comms.reserve(bootstrap.gpus.size());
  for (const Gpu& gpu : bootstrap.gpus) {
    comms.push_back(std::make_shared<NcclComm>(
        setup, gpu, bootstrap.first_rank + std::ssize(comms), bootstrap.size));
  }
  MUSTER_RETURN_IF_ERROR(NcclComm::InitAll(comms, bootstrap));
  return std::vector<std::shared_ptr<Comm>>(comms.begin(), comms.end());
}

void LaunchTogether(const std::function<void()>& calls) {
  if (together != nullptr) {
    calls();
    return;
  }
  std::vector<Deferred> deferred;
  together = &deferred;
  const absl::Cleanup launch = [&] {
    together = nullptr;
    if (!deferred.empty()) NcclComm::LaunchAll(deferred);
  };
  calls();
}

}  // namespace muster::internal
#endif  // USE_NCCL
