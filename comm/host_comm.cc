#include "comm/host_comm.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/synchronization/notification.h"
#include "client/task_queue.h"
#include "comm/host_steps.h"
#include "comm/plan.h"
#include "comm/rendezvous.h"
#include "muster/interrupt.h"
#include "wire/error.h"

namespace muster::internal {
namespace {

using Checksums = std::vector<absl::crc32c_t>;

Checksums SumInputs(const Operation& operation) {
  Checksums sums;
  for (const Buffer& input : operation.inputs) {
    sums.push_back(absl::ComputeCrc32c(
        {static_cast<const char*>(input.data()), input.bytes()}));
  }
  return sums;
}

// Once the operation has `run`, inputs that it overwrites cannot be compared.
bool InputsChanged(const Operation& operation, const Checksums& before,
                   bool run) {
  const Checksums now = SumInputs(operation);
  for (size_t i = 0; i < now.size(); ++i) {
    const auto overwrites = [&](const Buffer& output) {
      return run && Overlap(operation.inputs[i], output);
    };
    if (now[i] != before[i] &&
        std::ranges::none_of(operation.outputs, overwrites)) {
      return true;
    }
  }
  return false;
}

class HostComm final : public Comm {
 public:
  HostComm(const Setup& setup, std::unique_ptr<Backend> backend)
      : Comm(setup, setup.group.rank(), setup.group.size(), kHost),
        backend_(std::move(backend)) {}

  // Connects on another thread, so that this one can keep the deadline.
  absl::Status Connect() {
    setup().group.state().Observe(shared_from_this());
    auto connected = std::make_shared<absl::Notification>();
    collectives_.Post([self = Self(), backend = backend(), connected] {
      GroupRendezvous rendezvous(self->setup().group, self->setup().timeout);
      if (backend != nullptr) self->Report(backend->Connect(rendezvous));
      connected->Notify();
    });
    const Instant deadline = MonotonicNow() + setup().timeout;
    if (Interruptible::Await(setup().timeout, [&](absl::Duration most) {
          return connected->WaitForNotificationWithTimeout(most);
        })) {
      return status();
    }
    const std::string what = "connecting the " + setup().backend + " backend";
    return Fail(MonotonicNow() < deadline
                    ? absl::CancelledError(what + " was interrupted")
                    : absl::DeadlineExceededError(what + " timed out"));
  }

  absl::Status OrderBefore(Task& task, Stream) override {
    return Wait(task, {});
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) override {
    char* memory = new (std::nothrow) char[bytes];
    if (memory == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot allocate ", bytes, " bytes"));
    }
    return std::shared_ptr<char[]>(memory);
  }
  absl::StatusOr<std::shared_ptr<void>> AllocateHost(size_t bytes) override {
    return Allocate(bytes);
  }
  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    std::memmove(to, from, bytes);
    return absl::OkStatus();
  }

 private:
  // What the parts of a task share. The last to let go finishes it.
  struct Run {
    ~Run() {
      if (comm->setup().check && !comm->failed() &&
          InputsChanged(task->operation, sums, true)) {
        comm->Report(comm->Changed(*task));
      }
      comm->Finish(*task);
    }
    std::shared_ptr<HostComm> comm;
    std::shared_ptr<Task> task;
    std::shared_ptr<Backend> backend;
    Checksums sums;
    HostTarget target;
  };

  std::shared_ptr<HostComm> Self() {
    return std::static_pointer_cast<HostComm>(shared_from_this());
  }

  std::shared_ptr<Backend> backend() {
    const std::scoped_lock lock(backend_mutex_);
    return backend_;
  }

  void Report(const absl::Status& status) {
    if (status.ok()) return;
    (absl::IsUnavailable(status) ? FailAfter(DeathPatience(), status)
                                 : Fail(status))
        .IgnoreError();
  }

  void Launch(const std::shared_ptr<Task>& task) override {
    const Operation& operation = task->operation;
    const std::shared_ptr<Backend> live = backend();
    if (live == nullptr) {
      Finish(*task);
      return;
    }
    auto run = std::make_shared<Run>(
        Self(), task, live, setup().check ? SumInputs(operation) : Checksums(),
        HostTarget(*live, rank(), size()));
    if (!operation.is_collective()) {
      LaunchTransfers(run);
      return;
    }
    collectives_.Post([this, run = std::move(run)] {
      if (failed()) return;
      const Task& task = *run->task;
      Report(setup().check && InputsChanged(task.operation, run->sums, false)
                 ? Changed(task)
                 : RunCollective(task.operation, task.number, run->target));
    });
  }

  void LaunchTransfers(const std::shared_ptr<Run>& run) {
    const Operation& operation = run->task->operation;
    const Plan plan = *MakePlan(operation, run->target);
    RunOnHost(plan.before, operation, size());
    // The plan has the data of the transfers that are not empty, in this order.
    auto planned = plan.primitive.messages.begin();
    for (const bool is_send : {true, false}) {
      const std::vector<int>& peers = is_send ? operation.to : operation.from;
      for (size_t i = 0; i < peers.size(); ++i) {
        if (peers[i] == rank()) continue;
        const Buffer& buffer =
            (is_send ? operation.inputs : operation.outputs)[i];
        const Message message =
            buffer.bytes() > 0 ? *planned++ : Message{peers[i], is_send};
        lanes_[{peers[i], is_send}].Post([this, run, message, &buffer] {
          if (!failed()) Report(RunTransfer(message, buffer, run->target));
        });
      }
    }
  }

  std::shared_ptr<Backend> TakeBackend() {
    const std::scoped_lock lock(backend_mutex_);
    return std::exchange(backend_, nullptr);
  }

  void Abort() override {
    aborter_.Post([backend = TakeBackend()] {
      if (backend != nullptr) backend->Abort();
    });
  }

  absl::Status Release(bool) override {
    // Closing connections takes time, which the caller need not wait for.
    aborter_.Post([backend = TakeBackend()] {});
    return absl::OkStatus();
  }

  std::mutex backend_mutex_;
  std::shared_ptr<Backend> backend_;  // Null once aborted or released.
  TaskQueue collectives_;
  TaskQueue aborter_;
  std::map<std::pair<int, bool>, TaskQueue> lanes_;  // By peer and direction.
};

}  // namespace

absl::StatusOr<std::shared_ptr<Comm>> CreateHostComm(Setup setup) {
  absl::StatusOr<BackendFactory> factory = FindBackend(setup.backend);
  absl::StatusOr<std::unique_ptr<Backend>> backend =
      factory.ok() ? (*factory)() : factory.status();
  if (!backend.ok()) {
    setup.group.state()
        .Fail(backend.status(), setup.timeout)
        .Get()
        .IgnoreError();
    return backend.status();
  }
  auto comm = std::make_shared<HostComm>(setup, *std::move(backend));
  MUSTER_RETURN_IF_ERROR(comm->Connect());
  return comm;
}

}  // namespace muster::internal
