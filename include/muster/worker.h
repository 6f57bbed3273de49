#ifndef MUSTER_WORKER_H_
#define MUSTER_WORKER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/group.h"
#include "muster/store.h"

namespace muster {

// What is left empty comes from the environment (docs/jobs.md), or from the
// job's other members. Members that state different sizes are refused.
struct JoinOptions {
  // HOST:PORT, or several with commas between them. Else MUSTER_COORDINATOR.
  std::string coordinator;
  // A join that names its job takes no size or rank from the environment. On a
  // shared daemon, "@USER/NAME" is a job of another user.
  std::string job;
  // The number of ranks; for an elastic job, the most.
  int size = 0;
  // Assigned by the coordinator unless stated.
  std::optional<int> rank;

  // The job runs with as few members as this. Else it needs `size`.
  int min_size = 0;
  // The size of every generation is a multiple of this.
  int multiple = 0;
  // How many members beyond `size` may stand by inside Join.
  int spares = 0;

  // For Join and Rejoin. If empty, it is 10 minutes, and does not run while
  // this worker is a spare of a running job.
  Timeout timeout;
  // For every other call that is given none.
  absl::Duration call_timeout = absl::Minutes(30);
  // Evicts survivors that rejoin this long after the first. Else 60 seconds.
  Timeout rejoin_within;
  // Evicts a live rank that others have waited on for this long. Else never.
  Timeout evict_stuck_after;

  // Once the process gets this signal, the next Step is this worker's last. It
  // replaces the signal's handler.
  int depart_on_signal = 0;

  // Members with equal names share a host. Else MUSTER_HOST or the system's.
  std::string host;
  // A path or the contents. Else MUSTER_CREDENTIAL or the user's own.
  std::string credential;
  // No TLS, for a coordinator with --insecure. Else MUSTER_INSECURE.
  std::optional<bool> insecure;
  // Gets progress messages, on muster's threads. Else standard error.
  std::function<void(std::string_view)> log;
  // On a shared daemon, other users who may join. Else MUSTER_ADMIT.
  std::vector<std::string> admit;
};

// A worker's place in a generation, and what changed since the one before.
struct Placement {
  uint64_t generation = 0;
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;
  int host_rank = 0;
  int host_count = 0;

  // Empty for a newcomer.
  std::optional<int> former_rank;
  // The present ranks of those who were not in the last generation.
  std::vector<int> newcomers;
  // The former ranks of those who are gone, and why, for the first 16.
  std::vector<int> departed;
  std::vector<std::string> departures;
  // The last step that the job committed.
  std::optional<int64_t> committed_step;
};

// The same for all members, but for `depart`.
struct StepOutcome {
  // Whether every member voted for the step; if not, who was against.
  bool committed = false;
  std::vector<int> vetoes;
  // Members are waiting to come or go. All should save what they need to, and
  // then call Rejoin, or Leave if they are to depart.
  bool reform = false;
  bool depart = false;
};

// One membership of one job. A process may have several.
//
// Thread-safe, but for moving and destruction. Heartbeats come from a thread of
// its own, so a busy program stays a member. In a forked child every call fails
// and destruction does nothing. errors.h lists the errors.
class Worker {
 public:
  // Blocks until a generation with this worker forms, and logs who is missing
  // every few seconds. Besides the usual errors: AlreadyExists for a rank that
  // is taken, Unauthenticated for a wrong credential, and OutOfRange for a
  // spare whose job has finished or whose host was drained.
  static absl::StatusOr<Worker> Join(const JoinOptions& options = {});

  Worker(Worker&& other) noexcept = default;
  Worker& operator=(Worker&& other) noexcept;
  // Leaves, with an error if an exception is unwinding the stack.
  ~Worker();

  const std::string& job() const;

  // Of the present generation.
  Group world() const;
  Placement placement() const;
  Store store() const { return world().store(); }

  // Outlives generations.
  Store job_store() const;

  // Blocks until the next generation forms, and returns its world. Earlier
  // groups, stores and communicators then fail. Unless a Step asked for it or
  // the generation has failed, this fails the generation for the others. If it
  // returns an error, the worker is out of the job.
  absl::StatusOr<Group> Rejoin(Timeout timeout = {});

  // Collective on world(). Commits `step` if all vote for it. All members get
  // the same outcome even if one dies meanwhile, so survivors agree on the last
  // good step. Growth and planned departures happen only here.
  absl::StatusOr<StepOutcome> Step(int64_t step, bool vote = true,
                                   Timeout timeout = {}) {
    return StepAsync(step, vote, timeout).Get();
  }
  Future<absl::StatusOr<StepOutcome>> StepAsync(int64_t step, bool vote = true,
                                                Timeout timeout = {});

  // Makes the next Step this worker's last. Does not block.
  void RequestDeparture();

  // Tells the coordinator how far the program has got, with the next heartbeat.
  // Rounds and collectives count by themselves. Does not block.
  void ReportProgress(uint64_t count, std::string_view label = "step");

  // Fails the generation with `error` as its cause. The worker stays a member.
  // Blocks for a round trip, and returns the generation's first cause.
  absl::Status ReportError(const absl::Status& error);

  // Waits up to `timeout` for unfinished writes and rounds, and leaves. OK
  // means that they all ended and the coordinator knows. With an error, the
  // others see a death with that cause.
  absl::Status Leave(const absl::Status& error = absl::OkStatus(),
                     absl::Duration timeout = absl::Seconds(10));

  // Runs `calls`, and sends the asynchronous calls that it makes on this worker
  // in one frame, if they fit. Waiting for a result sends what there is.
  void Batch(const std::function<void()>& calls);

 private:
  explicit Worker(std::shared_ptr<internal::Member> member);

  std::shared_ptr<internal::Member> member_;
  int exceptions_;  // That were in flight at construction.
};

}  // namespace muster

#endif  // MUSTER_WORKER_H_
