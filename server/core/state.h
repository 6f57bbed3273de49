// All that the coordinator knows. The rules are in the files beside this one.
//
// "Journaled" fields change only through records.h. The rest are rebuilt when
// clients resume. Every container that is iterated is ordered, so that a seed
// repeats a simulation exactly. Nothing here is thread-safe.
#ifndef MUSTER_SERVER_CORE_STATE_H_
#define MUSTER_SERVER_CORE_STATE_H_

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "muster/journal/v1/journal.pb.h"
#include "muster/v1/link.pb.h"
#include "muster/v1/operator.pb.h"
#include "server/core/key_store.h"
#include "server/core/number_set.h"
#include "server/core/options.h"
#include "server/core/timers.h"
#include "wire/frames.h"

namespace muster::core {

using LinkId = uint64_t;
using GroupId = uint64_t;
using Record = journal::v1::Record;
using Seat = journal::v1::Seat;
// A launcher, and the index of one of its slots.
using SlotId = std::pair<MemberId, uint32_t>;

struct Job;

struct Link {
  LinkId id = 0;
  Caller caller;
  wire::Inbox inbox;
  wire::Outbox outbox;
  // The frame being worked through, and the place reached in it. Request -1 is
  // the part of a batch that precedes its requests.
  v1::ClientFrame frame;
  int batch = 0;
  int request = -1;
  bool greeted = false;
  bool closing = false;
  bool listed = false;  // In State::changed_links.
  absl::btree_set<MemberId> members;
  Instant last_heard;
  Instant last_told;
  size_t heard_since_told = 0;  // Bytes.
  Timer silence;
};

// Names a round within its group. The scope is empty unless only some of the
// group take part.
struct RoundKey {
  std::string scope;
  uint64_t index = 0;
  auto operator<=>(const RoundKey&) const = default;
};

struct Round {
  struct Arrival {
    Call call;
    v1::Arrive arrive;
    Instant time;
  };
  // The ranks that take part, ascending. Empty for the whole group.
  std::vector<int> participants;
  std::map<int, Arrival> arrivals;
  size_t bytes = 0;
  Instant opened;
};

// A verdict that some participants have yet to hear.
struct FailedRound {
  absl::Cord result;
  size_t size = 0;
  absl::btree_set<int> told;
};

// A store and the requests that are blocked on it.
struct Store {
  // What a request waits for: a key, a queue or a watch, and its name.
  using Event = std::pair<v1::StoreOp::Kind, std::string>;
  struct Wait {
    v1::StoreOp op;
    Event event;
    int next_key = 0;  // The keys before this one existed when last checked.
    uint64_t order = 0;
  };

  Store(GroupId group, Meter& job) : group(group), data(job) {}

  GroupId group;
  KeyStore data;  // Journaled.
  std::map<Call, Wait> waits;
  // The waits for each event, oldest first.
  std::map<Event, absl::btree_map<uint64_t, Call>> by_event;
  uint64_t next_order = 0;
};

// The last that one rank of a communicator reported.
struct Position {
  v1::Mark mark;
  int world_rank = 0;
  bool final = false;
  Instant since;  // When its unfinished call began.
  Instant behind_since = kNever;
};
using Positions = std::map<uint32_t, Position>;

struct Group {
  Group(GroupId id, Meter& job) : id(id), store(id, job) {}

  // Journaled.
  GroupId id;
  std::vector<int> world_ranks;
  absl::btree_set<int> released;  // Group ranks.
  absl::Status failure;
  std::map<RoundKey, FailedRound> failed_rounds;
  Store store;

  std::map<RoundKey, Round> rounds;
  Positions positions;
  bool positions_changed = false;
  Instant last_release;
  Timer dispute;
};

// A request that has no result yet.
struct Parked {
  enum class Kind : uint8_t { kJoin, kRound, kStore };
  Kind kind = Kind::kJoin;
  GroupId group = 0;
  RoundKey round;
  Instant since;
  size_t bytes = 0;
};

struct Read {
  uint64_t number = 0;
  absl::Cord result;
};

struct Member {
  // Journaled.
  journal::v1::MemberState saved;
  Job* job = nullptr;
  int rank = -1;                         // In the job's present generation.
  absl::btree_map<GroupId, int> groups;  // Its rank in those not released.
  // A result that several members share is one object.
  absl::btree_map<uint64_t, std::shared_ptr<const absl::Cord>> results;
  NumberSet acknowledged;

  Link* link = nullptr;
  Instant attached = kNever;  // When it last came to a link.
  uint64_t attempt = 0;
  absl::btree_map<uint64_t, Parked> parked;
  size_t pinned_bytes = 0;  // In `parked` and `results`.
  // See reads.h. Each is oldest first, and the kept are older than the held.
  std::list<Read> kept_reads;
  std::list<Read> held_reads;
  size_t read_bytes = 0;
  uint64_t join_number = 0;  // Of its parked Join or Rejoin.
  bool ready = false;        // Connected, and waiting for a generation.
  Timer absence;

  MemberId id() const { return saved.id(); }
  const v1::Join& join() const { return saved.join(); }
  bool is_launcher() const { return join().slots() > 0; }
};

// How long one rank has waited for others, to find those that are slow.
struct Pace {
  absl::Duration waited;
  int slow_windows = 0;
  double share = 0;
  bool reporting = false;  // It has shown progress in this generation.
};

// What the jobs of one owner use.
struct Account {
  size_t jobs = 0;
  size_t members = 0;
  Meter stored;
};

struct Job {
  // Journaled.
  std::string name;
  journal::v1::JobState saved;
  Account* account = nullptr;
  Meter stored;
  std::optional<Store> store;
  std::vector<Seat> seats;
  std::map<GroupId, Group> groups;
  absl::btree_map<uint64_t, Member*> members;  // By order of admission.

  // Indexes and counts of the above.
  absl::btree_multimap<uint32_t, Member*> stated_ranks;
  absl::btree_set<int> departing;  // Ranks.
  int present = 0;                 // Seats in STATE_PRESENT.
  int seated = 0;                  // Members with a rank.
  int launchers = 0;
  int64_t slots = 0;
  int64_t slots_ended = 0;
  int slotted = 0;  // Members that came from a slot.

  int connected = 0;  // Launchers aside.
  int ready = 0;
  int seated_ready = 0;

  // Stated ranks, and a count, of those whose join timed out.
  absl::btree_set<int> gave_up;
  int gave_up_count = 0;
  // What the last of them was told. Joins time out together, and it takes a
  // pass over the job to find, so it is reused until anything else happens.
  struct {
    absl::Status shortfall;
    Instant time = -kNever;
    uint64_t next_order = 0;
    int ready = 0;
  } last_give_up;
  Instant last_arrival;
  Instant last_reminder;

  bool listed = false;  // In State::changed_jobs.

  Positions reported;  // The program's own counts.
  std::vector<Pace> paces;
  Instant window_start;

  Instant amnesty_began = -kNever;
  Instant amnesty_until = -kNever;
  Instant closures_began = -kNever;
  std::set<std::string> closed_hosts;

  Timer last_call;
  Timer hold;
  Timer rejoin;
  Timer expiry;
  Timer tick;

  Group* FindGroup(GroupId id) {
    auto it = groups.find(id);
    return it == groups.end() ? nullptr : &it->second;
  }
  const v1::JobConfig& config() const { return saved.config(); }
};

struct State {
  explicit State(const Options& options)
      : options(options), random(options.seed) {}

  Options options;
  std::mt19937_64 random;
  // Leaves out the time in which the coordinator was stalled.
  Instant now;
  TimerQueue timers;
  // The last amnesty that all jobs were granted together.
  Instant recovery_began = -kNever;
  Instant recovery_until = -kNever;

  // Journaled.
  Meter stored;
  std::map<std::string, Account> accounts;
  std::map<std::string, Job, std::less<>> jobs;
  absl::node_hash_map<MemberId, Member> members;
  absl::flat_hash_map<MemberId, absl::Status> tombstones;
  std::deque<MemberId> tombstone_order;

  absl::btree_multimap<SlotId, MemberId> slot_members;
  absl::node_hash_map<LinkId, Link> links;
  LinkId last_link = 0;

  // The effects of events, until they are collected.
  std::vector<Record> records;
  std::vector<LinkId> changed_links;
  std::vector<v1::Event> events;
  // Whether `records` has any but acknowledgements, which clients repeat.
  bool must_commit = false;
  // Jobs that may now form a generation, or end.
  std::vector<std::string> changed_jobs;

  Member* FindMember(MemberId id) {
    auto it = members.find(id);
    return it == members.end() ? nullptr : &it->second;
  }
  void Log(const Job& job, v1::Event::Kind kind, std::string text) {
    v1::Event& event = events.emplace_back();
    event.set_job(job.name);
    event.set_kind(kind);
    event.set_generation(job.saved.generation());
    event.set_text(std::move(text));
  }
  void MarkChanged(Job& job) {
    if (!std::exchange(job.listed, true)) changed_jobs.push_back(job.name);
  }
  void MarkChanged(Link& link) {
    if (!std::exchange(link.listed, true)) changed_links.push_back(link.id);
  }
};

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_STATE_H_
