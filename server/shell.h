#ifndef MUSTER_SERVER_SHELL_H_
#define MUSTER_SERVER_SHELL_H_

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/core/coordinator.h"
#include "server/event_log.h"
#include "server/keeper.h"
#include "server/server.h"
#include "transport/link.h"
#include "wire/condition.h"

namespace muster::server {

// Gives the core links and time, and holds back what it says until the journal
// has all that came before. With a journal, it has a core only while it leads.
// Thread-safe. Call Stop, and close the links, before destroying it.
class Shell final : public Ward {
 public:
  // `options` must outlive it.
  explicit Shell(const ServerOptions& options);
  ~Shell() override;

  // Says that another daemon may take the lead at any time, so that even a read
  // must wait for a commit. Call it before Lead.
  void Contest();
  // Blocks until the first Lead, or the first StandBy with a reason.
  void AwaitStanding();
  // Tells the clients, and blocks briefly for them to go.
  void Stop();

  // A `caller` that is an error is told so.
  std::unique_ptr<transport::LinkHandler> Accept(
      transport::Link* link, const absl::StatusOr<core::Caller>& caller);
  absl::StatusOr<v1::OperatorResponse> Operate(
      const core::Caller& caller, const v1::OperatorRequest& request);
  bool HasRanks();
  Vitals vitals();

  void StandBy(const std::string& why) override;
  void Lead(Journal::Records records) override;
  std::optional<Batch> Seal(absl::Duration patience, bool snapshot) override;
  void Committed(size_t journal_bytes) override;
  bool Pause(absl::Duration duration) override;
  void Log(const std::string& line) override;

 private:
  class Peer;
  using LinkId = core::Coordinator::LinkId;

  // These need the lock.
  void Event(const auto& happen);
  void Publish();
  void WakeKeeper();
  bool MayTell() const;
  void RunClock();

  const ServerOptions& options_;
  std::mutex mutex_;
  Condition changed_;
  Condition wake_keeper_;
  Condition committed_;

  std::optional<core::Coordinator> core_;
  std::string away_;  // What clients are told while there is no core.
  bool has_standing_ = false;
  bool contested_ = false;
  bool stopping_ = false;
  EventLog events_;
  Vitals vitals_;

  absl::flat_hash_set<Peer*> peers_;
  absl::flat_hash_map<LinkId, Peer*> in_core_;
  absl::flat_hash_map<Peer*, Instant> close_by_;

  // Links whose next frame waits for the next batch, and frames that wait for
  // the one being committed.
  std::vector<LinkId> queued_;
  std::vector<std::pair<LinkId, std::list<absl::Cord>>> staged_;
  // Clients that wait for each answer would otherwise take turns in two small
  // batches. Those are dear on etcd, so there a batch waits a little for as
  // many as were busy at the last.
  size_t crowd_ = 0;
  Instant linger_until_;
  bool lingering_ = false;
  bool operator_waits_ = false;
  bool unsaved_ = false;  // That batch has changes.
  Instant sealed_at_ = kNever;
  uint64_t batches_sealed_ = 0;
  uint64_t batches_committed_ = 0;
  uint64_t term_ = 0;

  std::thread clock_;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_SHELL_H_
