// What all backends share behind a Communicator: its unfinished operations, its
// record of calls, and its first cause of failure.
#ifndef MUSTER_COMM_COMM_H_
#define MUSTER_COMM_COMM_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/group_state.h"
#include "comm/ledger.h"
#include "comm/operation.h"
#include "muster/communicator.h"
#include "wire/clock.h"
#include "wire/condition.h"

namespace muster::internal {

struct Task {
  Operation operation;
  uint64_t number = 0;  // Counts collectives from 1.
  uint64_t digest = 0;  // Of the collectives up to this one.
  Instant start;
  bool borrows = false;  // Dropping its Work must wait.
  // The backend's own state, which goes with the task.
  std::shared_ptr<void> attachment;
  std::atomic<bool> on_stream = false;  // Set after `attachment`.

  std::atomic<bool> done = false;
  absl::Status status;  // Set before `done`.
  std::list<std::shared_ptr<Task>>::iterator entry;
};

// Options with nothing left open.
struct Setup {
  Group group;  // The communicator's own.
  std::string backend;
  absl::Duration timeout;
  bool check = false;
  int ranks_per_id = 0;
};

// Thread-safe. Methods that block say so.
class Comm : public Observer, public std::enable_shared_from_this<Comm> {
 public:
  Comm(Setup setup, int rank, int size, int device)
      : setup_(std::move(setup)), rank_(rank), size_(size), device_(device) {}

  const Setup& setup() const { return setup_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  int device() const { return device_; }
  absl::Status status();
  absl::Status CheckProcess() const;

  Work Start(Operation operation);
  // Blocks, as Work::Wait.
  absl::Status Wait(Task& task, Timeout timeout);
  bool Poll(Task& task);
  // Blocks until no task is unfinished.
  void WaitForAll();
  // Blocks as WaitForAll, and then frees the backend. `agreed` means that all
  // ranks are doing so.
  absl::Status Shut(bool agreed);

  // Blocks for a round trip. Fails all ranks with `error`, unless the
  // coordinator knows an earlier cause, and returns the cause.
  absl::Status Fail(const absl::Status& error);

  virtual absl::Status OrderBefore(Task& task, Stream stream) = 0;
  // On the device; and on the host, for operations that are `staged`.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) = 0;
  virtual absl::StatusOr<std::shared_ptr<void>> AllocateHost(size_t bytes) = 0;
  virtual absl::Status Copy(const void* from, void* to, size_t bytes) = 0;

  void OnEnd(const absl::Status& cause) override;
  void OnNotice(const v1::Notice& notice) override;
  v1::Mark Mark() override;

 protected:
  // Starts the task, and sees that Finish is called once it no longer uses host
  // memory. Called in the order of the tasks' numbers.
  virtual void Launch(const std::shared_ptr<Task>& task) = 0;
  // Blocks until the task has ended, or until `deadline`.
  virtual void Await(Task& task, Instant deadline);
  // Makes unfinished tasks end soon. Called once, and must not block.
  virtual void Abort() = 0;
  // Frees the backend, with no task unfinished. May block if it has not failed.
  virtual absl::Status Release(bool agreed) = 0;

  // A task fails with the communicator's cause, if it has one.
  void Finish(Task& task);
  bool failed() const { return failed_; }

  // As Fail, but for a symptom: first blocks for up to `patience`, in case the
  // coordinator names what led to it.
  absl::Status FailAfter(absl::Duration patience, const absl::Status& error);
  // How long the coordinator takes to name a peer whose connection broke.
  absl::Duration DeathPatience() const;
  absl::Duration Heartbeat() const;
  absl::Status TimedOut(const Task& task, absl::Duration after) const;
  absl::Status Changed(const Task& task) const;

 private:
  const Setup setup_;
  const int rank_;
  const int size_;
  const int device_;

  std::recursive_mutex launch_mutex_;
  std::mutex mutex_;
  Condition changed_;
  std::atomic<bool> failed_ = false;
  absl::Status failure_;
  bool shut_ = false;
  bool disputed_ = false;
  Ledger ledger_;
  std::list<std::shared_ptr<Task>> unfinished_;
  Instant busy_since_;
};

// Collective. Makes the communicator's own group, and so checks that all ranks
// ask for the same.
absl::StatusOr<Setup> Agree(const Group& group, std::string backend,
                            const CommunicatorOptions& options);

}  // namespace muster::internal

#endif  // MUSTER_COMM_COMM_H_
