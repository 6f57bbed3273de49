#ifndef MUSTER_SERVER_CORE_COORDINATOR_H_
#define MUSTER_SERVER_CORE_COORDINATOR_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "muster/journal/v1/journal.pb.h"
#include "muster/v1/operator.pb.h"
#include "server/core/options.h"
#include "wire/clock.h"

namespace muster::core {

struct State;

// All of the coordinator's rules, with no threads, sockets or clock: frames and
// time go in, frames and journal records come out. Nothing blocks, and nothing
// is thread-safe. No input from a link can break it.
//
// While MustCommit(), a frame or an answer that is taken from the core may
// leave only once TakeRecords(), as of then or later, has been committed.
class Coordinator {
 public:
  using LinkId = uint64_t;
  using Records = std::vector<journal::v1::Record>;

  // What a link needs next.
  enum class Input : uint8_t {
    kRead,    // Call Receive with its next frame.
    kWork,    // Let other links have a turn, and then call Work.
    kPaused,  // Its replies have piled up. Write some first.
    kClose,   // Write what is left, and close it.
  };

  // Starts from `journal`: the records, or a snapshot, of an earlier run.
  explicit Coordinator(const Options& options, Records journal = {});
  ~Coordinator();

  // Moves time on. Call it before each event, and by NextAdvance() at the
  // latest: a longer gap counts as a stall, and is held against nobody.
  void Advance(Instant now);
  Instant NextAdvance() const;
  // Says that clients have not been answered lately, through no fault of
  // theirs.
  void Pardon();

  // An id is valid from Open to Close.
  LinkId Open(Caller caller = {});
  void Close(LinkId id);

  Input InputOf(LinkId id) const;
  // Each handles a bounded number of requests.
  void Receive(LinkId id, const absl::Cord& frame);
  void Work(LinkId id);

  // Returns the link's next frame, or nothing. Call it when the last one has
  // been written.
  absl::Cord TakeFrame(LinkId id);
  bool HasFrame(LinkId id) const;

  // Ends every member's waits with `reason`, and closes the links.
  void Stop(const absl::Status& reason);

  // Open links that may have frames to write or a new InputOf().
  std::vector<LinkId> TakeChangedLinks();
  Records TakeRecords();
  bool MustCommit() const;
  // They have no time yet.
  std::vector<v1::Event> TakeEvents();

  // Records that can replace all that TakeRecords() has returned.
  Records Snapshot() const;

  // Whether any member of any job holds a rank.
  bool HasRanks() const;

  // Any call but `events`. NotFound for a job, host or rank that is unknown,
  // and PermissionDenied for a job of another user, whether it exists or not.
  absl::StatusOr<v1::OperatorResponse> Operate(
      const v1::OperatorRequest& request, const Caller& caller = {});

 private:
  std::unique_ptr<State> state_;
  Instant last_advance_ = kNever;  // By the caller's clock.
};

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_COORDINATOR_H_
