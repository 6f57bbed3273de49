// What a Worker and all its handles share.
#ifndef MUSTER_CLIENT_MEMBER_H_
#define MUSTER_CLIENT_MEMBER_H_

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/connection.h"
#include "client/task_queue.h"
#include "muster/worker.h"

namespace muster::internal {

// One membership: its connection, its present generation, and the groups that
// notices go to. Thread-safe. Call Stop and Abandon before the last reference
// is dropped.
class Member : public std::enable_shared_from_this<Member> {
 public:
  Member(Address address, JoinOptions options);

  Connection& connection() { return connection_; }
  TaskQueue& callbacks() { return callbacks_; }
  const JoinOptions& options() const { return options_; }
  absl::Duration call_timeout() const { return options_.call_timeout; }
  void Log(std::string_view line) const;

  // Sends a Join or a Rejoin, and blocks until a generation has formed.
  absl::Status Enter(v1::Request request, Timeout timeout);

  // Tells the coordinator, with the next request, how far each communicator is.
  void SendProgress();

  // Ends the present generation's groups with `cause`, which is no failure, and
  // sends their last progress.
  void CloseGeneration(const absl::Status& cause);

  // Ends the connection, and waits for callbacks unless one is the caller.
  // Returns false if they outlast the deadline, or the wait is interrupted.
  bool Stop(Instant deadline = kNever);

  // Lets go of the world, which refers back to this member.
  void Abandon();

  // Valid from a successful Enter until Abandon.
  std::shared_ptr<GroupState> world();
  Placement placement();

  // Returns a group that gets its notices until it is destroyed.
  std::shared_ptr<GroupState> AddGroup(uint64_t generation,
                                       const v1::NewGroup& group);
  void RemoveGroup(uint64_t generation, uint64_t id);

  void ReportProgress(uint64_t count, std::string_view label);
  // Adds to the time that this member has spent in collectives.
  void AddWait(absl::Duration duration);

  // Whether the caller is the first to ask.
  bool BeginLeave() { return !leaving_.exchange(true); }

 private:
  using GroupKey = std::pair<uint64_t, uint64_t>;  // Generation and id.

  std::unique_lock<std::mutex> LockUnlessForked();
  void OnNotice(const v1::Notice& notice);
  void OnWelcome(const v1::Welcome& welcome);
  std::optional<v1::Progress> CollectProgress();
  std::vector<std::shared_ptr<GroupState>> LiveGroups();

  const JoinOptions options_;
  TaskQueue callbacks_;
  std::atomic<int64_t> waited_ns_ = 0;
  std::atomic<uint64_t> renewable_ = 0;  // The number of a patient join.
  std::atomic<bool> standing_by_ = false;
  std::atomic<bool> leaving_ = false;

  std::mutex mutex_;
  Placement placement_;
  std::shared_ptr<GroupState> world_;
  std::map<GroupKey, std::weak_ptr<GroupState>> groups_;
  // A notice can overtake the result that makes its group.
  std::map<GroupKey, absl::Status> failures_;
  std::optional<v1::Mark> reported_;

  Connection connection_;
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_MEMBER_H_
