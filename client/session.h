#ifndef MUSTER_CLIENT_SESSION_H_
#define MUSTER_CLIENT_SESSION_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "muster/v1/link.pb.h"
#include "wire/clock.h"
#include "wire/frames.h"

namespace muster::internal {

// Begins the error of a call that may have taken effect.
inline constexpr std::string_view kOutcomeUnknown =
    "the outcome of the call is unknown: ";

// How long a dial may go unanswered, given the last hello and the dials that
// have failed since. One whose link has not `opened` gets little, as another
// address may lead, and loses nothing, as its handshake goes on.
absl::Duration DialPatience(const v1::ServerHello& hello, bool opened,
                            int failures);

// One member's side of the protocol, with no threads, sockets or clock: it
// numbers requests, resends them, keeps their deadlines, and decides when to
// dial and to send heartbeats. Nothing blocks, and nothing is thread-safe.
class Session {
 public:
  using Done = absl::AnyInvocable<void(v1::Result&)>;

  // A request, encoded without its number.
  struct Encoded {
    explicit Encoded(v1::Request request);
    absl::Cord whole;
    absl::Cord bare;  // Without a large payload, for giving up.
    uint64_t generation;
    v1::Request::OpCase op;
    bool has_effect;
    bool must_flush;  // A write or a round, which Leave waits for.
  };

  // For the caller to act on, in order: it passes `result` to `done` or, if
  // that is empty, handles result.notice. The session's end is its last notice:
  // `out` if the member is known to be out of its job, or else `forgotten`.
  struct Event {
    Done done;
    v1::Result result;
  };

  enum class Wish : uint8_t { kNothing, kDial, kHangUp };

  // `member` is the incarnation. `address` names the coordinator in messages.
  Session(uint64_t member, std::string address);

  // Returns the request's number. Requests of one lane begin in order.
  uint64_t Submit(Encoded request, absl::Duration timeout, uint64_t lane,
                  Instant now, Done done);
  void Cancel(uint64_t number, Instant now);
  // Restarts the request's deadline.
  void Renew(uint64_t number, Instant now);
  // While a lane is corked, its requests are held back.
  void Cork(uint64_t lane, bool corked);
  // Goes with the next frame.
  void Report(v1::Progress progress);
  // Fails every request, now and later.
  void End(const absl::Status& cause);

  // Call Advance by NextAdvance(), and do as it wishes. After kDial the link
  // counts as open until Closed, which must also follow kHangUp.
  Wish Advance(Instant now);
  Instant NextAdvance() const;
  Instant next_heartbeat() const { return next_heartbeat_; }
  // The peer has accepted the link.
  void Opened(Instant now);
  void Closed(const absl::Status& cause, Instant now);
  void Receive(const absl::Cord& bytes, Instant now);
  // Returns the next frame, or nothing. Call it when the link is writable.
  absl::Cord TakeFrame();

  std::vector<Event> TakeEvents() { return std::exchange(events_, {}); }

  // OK until the session has ended.
  const absl::Status& ended() const { return ended_; }
  // Whether the link has been greeted, and has not fallen silent since.
  bool is_up() const { return state_ == LinkState::kUp; }
  size_t unflushed() const { return unflushed_; }
  const v1::ServerHello& hello() const { return hello_; }

 private:
  enum class LinkState : uint8_t { kDown, kDialling, kUp, kHangingUp };

  struct Pending {
    Encoded request;
    Done done;
    uint64_t lane = 0;
    Instant start;
    Instant deadline;  // After giving up: when to stop hoping for an answer.
    std::optional<v1::GiveUp> give_up;
    bool in_flight = false;  // On the present link.
    bool ever_sent = false;
  };
  using PendingIt = std::map<uint64_t, Pending>::iterator;

  struct Lane {
    bool corked = false;
    // A write that goes in chunks, which later requests would overtake.
    uint64_t oversize = 0;
    std::deque<uint64_t> held;
  };

  absl::Duration heartbeat() const;
  void Enqueue(uint64_t number, const Pending& pending);
  void Unhold(uint64_t lane);
  void SetDeadline(PendingIt it, Instant deadline);
  void GiveUp(PendingIt it, bool timed_out, Instant now);
  void Abandon(PendingIt it, Instant now);
  void Finish(PendingIt it, v1::Result result);
  void Finish(const absl::Status& cause, bool out);
  void Deliver(uint64_t number, v1::Result result);
  void Dial(Instant now);
  Wish WatchLink(Instant now);
  std::string Unreachable() const;
  absl::Cord BatchHead(bool with_news);
  void FillOutbox();

  const uint64_t member_;
  const std::string address_;
  std::minstd_rand jitter_;
  uint64_t instance_ = 0;
  uint64_t answered_ = 0;
  absl::Status ended_;
  std::vector<Event> events_;

  uint64_t next_number_ = 1;
  std::map<uint64_t, Pending> pending_;
  absl::btree_set<std::pair<Instant, uint64_t>> deadlines_;
  absl::flat_hash_map<uint64_t, Lane> lanes_;
  absl::btree_set<uint64_t> unsent_;
  absl::btree_set<uint64_t> unsent_give_ups_;
  std::vector<uint64_t> acks_;
  std::optional<v1::Progress> progress_;
  size_t in_flight_ = 0;
  size_t in_flight_bytes_ = 0;
  size_t unflushed_ = 0;

  LinkState state_ = LinkState::kDown;
  v1::ServerHello hello_;
  uint64_t attempt_ = 0;
  int failed_dials_ = 0;
  int rebuffs_ = 0;
  std::string last_error_;
  bool told_why_ = false;  // By a peer that is about to close the link.
  wire::Inbox inbox_;
  wire::Outbox outbox_;
  bool must_greet_ = false;
  bool must_send_ = false;
  bool must_ping_ = false;
  size_t result_bytes_ = 0;  // What has come since the last reply.
  bool heard_ = false;
  int unanswered_ = 0;
  Instant next_link_event_ = -kNever;  // The next dial, or the end of this one.
  Instant next_heartbeat_ = kNever;
  Instant last_sent_ = -kNever;  // When the request that left last was made.
  Instant down_since_ = kNever;
  Instant next_complaint_ = kNever;
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_SESSION_H_
