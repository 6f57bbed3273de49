#include "tests/simulation/simulation.h"

#include <algorithm>
#include <deque>
#include <list>
#include <memory>
#include <optional>

#include "server/journal/journal.h"
#include "tests/simulation/actor.h"
#include "tests/support/memory_storage.h"
#include "wire/limits.h"

namespace muster::simulation {
namespace {

using core::Coordinator;
using Wish = internal::Session::Wish;

constexpr absl::Duration kTick = absl::Milliseconds(50);
// First faults, then calm, in which the job must get going again.
constexpr absl::Duration kStorm = absl::Seconds(25);
constexpr absl::Duration kLongestCalm = absl::Seconds(200);

// One direction of a link. An empty frame is its end.
using Pipe = std::deque<std::pair<Instant, std::optional<absl::Cord>>>;

// Its two ends learn separately that it has closed, so an old link can still be
// delivering frames while its successor is.
struct Wire {
  Actor* actor = nullptr;        // Null once the client has let go.
  Coordinator::LinkId link = 0;  // 0 once the coordinator has.
  Pipe up;
  Pipe down;
  absl::Cord staged;  // A frame that waits for a commit.
  bool dropping = false;
};

struct Host {
  std::unique_ptr<Actor> actor;
  Wire* wire = nullptr;
  Instant paused_until;
};

class World {
 public:
  World(uint64_t seed, Tally& tally)
      : dice_(seed), tally_(tally), referee_(tally) {
    const int size = 1 + dice_.Below(5);
    config_.set_max_size(size);
    config_.set_min_size(1 + dice_.Below(size));
    config_.set_spares(dice_.Below(2));
    config_.set_rejoin_ms(15'000);
    hosts_.resize(size + config_.spares());
    storage_.most_bytes = 1 << 14;
    core_ = std::make_unique<Coordinator>(options_, journal_.Open().value());
  }

  absl::Status Run() {
    for (; referee_.status().ok() && !Recovered(); now_ += kTick) {
      referee_.Require(now_ < kStorm + kLongestCalm,
                       "1: the job never recovered");
      if (!calm()) InjectFault();
      if (now_ >= stalled_until_) RunCoordinator();
      for (Host& host : hosts_) RunHost(host);
      wires_.remove_if([](const Wire& wire) {
        return wire.actor == nullptr && wire.link == 0;
      });
    }
    Restart();
    referee_.Audit(core_->Snapshot());
    return referee_.status();
  }

 private:
  bool calm() const { return now_ >= kStorm; }

  bool Recovered() const {
    const auto working = std::ranges::count_if(hosts_, [](const Host& host) {
      return host.actor && host.actor->ranked() &&
             host.actor->careful_rounds() >= 2;
    });
    return working == config_.max_size();
  }

  void Put(Wire& wire, Pipe& pipe, const std::optional<absl::Cord>& frame) {
    if (wire.dropping) return;
    const bool late = !calm() && dice_.OneIn(60);
    const Instant arrival =
        now_ + dice_.UpTo(late ? absl::Seconds(3) : absl::Milliseconds(80));
    pipe.emplace_back(arrival, frame);
    // A chunk knows its offset, so a copy of one ends the link.
    if (frame && !calm() && dice_.OneIn(15) &&
        !HasChunk(*frame, &pipe == &wire.up)) {
      ++tally_["frame duplicated"];
      pipe.emplace_back(arrival + dice_.UpTo(absl::Milliseconds(200)), frame);
    }
  }

  bool HasChunk(const absl::Cord& bytes, bool is_up) {
    v1::ClientFrame up;
    v1::ServerFrame down;
    const bool chunked = is_up
                             ? up.ParseFromString(bytes) && up.has_chunk()
                             : down.ParseFromString(bytes) && down.has_chunk();
    tally_["chunk"] += chunked ? 1 : 0;
    return chunked;
  }

  void InjectFault() {
    if (!dice_.OneIn(25)) return;
    Host& host = hosts_[dice_.Below(static_cast<int>(hosts_.size()))];
    Wire* wire = host.wire;
    const int kind = dice_.Below(13);
    if (kind == 0) {
      ++tally_["coordinator restarted"];
      dice_.OneIn(3) ? Restart() : Crash();
    } else if (kind == 12) {
      // The old leader can commit nothing more, so its links fall silent.
      ++tally_["coordinator deposed"];
      for (Wire& each : wires_) each.dropping = true;
      Crash();
    } else if (kind == 1) {
      ++tally_["coordinator stalled"];
      stalled_until_ =
          now_ + dice_.UpTo(absl::Seconds(dice_.OneIn(4) ? 12 : 2));
    } else if (kind == 2) {
      ++tally_["worker paused"];
      host.paused_until = now_ + dice_.UpTo(absl::Seconds(14));
    } else if (kind == 3) {
      ++tally_["worker crashed"];
      if (wire != nullptr) wire->dropping = dice_.OneIn(3);
      HangUp(host);
      host.actor.reset();
    } else if (wire != nullptr && kind == 4) {
      ++tally_["link drops all"];
      wire->dropping = true;
    } else if (wire != nullptr) {
      ++tally_["link reset"];
      for (Pipe* pipe : {&wire->up, &wire->down}) {
        pipe->resize(dice_.Below(static_cast<int>(pipe->size()) + 1));
        pipe->emplace_back(now_ + dice_.UpTo(absl::Milliseconds(500)),
                           std::nullopt);
      }
      wire->dropping = true;
    }
  }

  // Replays the journal, which must give the state that the coordinator had.
  void Restart() {
    const auto encoded = [](const Coordinator& core) {
      std::string bytes;
      for (const auto& record : core.Snapshot()) {
        bytes += record.SerializeAsString();
      }
      return bytes;
    };
    if (batch_) Commit();
    batch_ = core_->TakeRecords();
    Commit();
    const std::string before = encoded(*core_);
    Crash();
    referee_.Require(core_->MustCommit() || encoded(*core_) == before,
                     "4: a replay differs");
  }

  // Loses what has not been committed, perhaps in the middle of a commit.
  void Crash() {
    storage_.commits_left = dice_.Below(3);
    if (batch_ && !journal_.Append(*batch_).ok()) ++tally_["commit cut short"];
    batch_.reset();
    snapshot_.reset();
    storage_.commits_left = INT_MAX;
    ++options_.seed;
    core_ = std::make_unique<Coordinator>(options_, journal_.Open().value());
    for (Wire& wire : wires_) {
      wire.staged.Clear();
      if (std::exchange(wire.link, 0) != 0) Put(wire, wire.down, std::nullopt);
    }
  }

  // As the shell does: frames are taken with the records, and wait for them.
  void Seal() {
    const bool snapshot = journal_.WantsSnapshot();
    batch_ = core_->MustCommit() || snapshot ? core_->TakeRecords()
                                             : Coordinator::Records();
    if (snapshot) snapshot_ = core_->Snapshot();
    commit_at_ = now_ + (calm() || !dice_.OneIn(4) ? absl::ZeroDuration()
                                                   : dice_.UpTo(4 * kTick));
    for (Wire& wire : wires_) {
      if (wire.link == 0) continue;
      wire.staged = core_->TakeFrame(wire.link);
      if (wire.staged.empty() &&
          core_->InputOf(wire.link) == Coordinator::Input::kClose) {
        core_->Close(std::exchange(wire.link, 0));
        Put(wire, wire.down, std::nullopt);
      }
    }
  }

  void Commit() {
    referee_.Require(journal_.Append(batch_.value()).ok(),
                     "6: the journal failed");
    for (const auto& record : batch_.value()) referee_.Committed(record);
    batch_.reset();
    if (snapshot_) {
      ++tally_["snapshot"];
      journal_.BeginSnapshot(*snapshot_);
      snapshot_.reset();
    }
    for (Wire& wire : wires_) {
      if (!wire.staged.empty()) {
        Put(wire, wire.down, std::exchange(wire.staged, {}));
      }
    }
  }

  void RunCoordinator() {
    core_->Advance(now_);
    for (Wire& wire : wires_) {
      while (wire.link != 0) {
        const Coordinator::Input input = core_->InputOf(wire.link);
        if (input == Coordinator::Input::kWork) {
          core_->Work(wire.link);
          continue;
        }
        if (input != Coordinator::Input::kRead || wire.up.empty() ||
            wire.up[0].first > now_) {
          break;
        }
        if (wire.up[0].second) {
          core_->Receive(wire.link, *wire.up[0].second);
        } else {
          core_->Close(std::exchange(wire.link, 0));
        }
        wire.up.pop_front();
      }
    }
    if (!batch_) Seal();
    if (now_ >= commit_at_) Commit();
    core_->TakeChangedLinks();
    core_->TakeEvents();
  }

  void HangUp(Host& host) {
    Wire* wire = std::exchange(host.wire, nullptr);
    if (wire == nullptr) return;
    wire->actor = nullptr;
    Put(*wire, wire->up, std::nullopt);
    host.actor->session().Closed(absl::UnavailableError("closed"), now_);
  }

  void RunHost(Host& host) {
    if (now_ < host.paused_until) return;
    if (host.actor == nullptr) {
      if (!dice_.OneIn(20)) return;
      host.actor =
          std::make_unique<Actor>(++last_id_, config_, dice_, referee_);
    }
    internal::Session& session = host.actor->session();
    while (host.wire != nullptr && !host.wire->down.empty() &&
           host.wire->down[0].first <= now_) {
      const std::optional<absl::Cord> frame =
          std::move(host.wire->down[0].second);
      host.wire->down.pop_front();
      frame ? session.Receive(*frame, now_) : HangUp(host);
    }
    host.actor->Act(now_, calm());
    const Wish wish =
        session.NextAdvance() <= now_ ? session.Advance(now_) : Wish::kNothing;
    if (wish == Wish::kHangUp) HangUp(host);
    if (wish == Wish::kDial) {
      host.wire = &wires_.emplace_back(host.actor.get(), core_->Open());
      session.Opened(now_);
    }
    if (host.wire != nullptr) {
      if (const absl::Cord frame = session.TakeFrame(); !frame.empty()) {
        Put(*host.wire, host.wire->up, frame);
      }
    } else if (!session.ended().ok()) {
      ++tally_["worker was put out"];
      host.actor->Act(now_, calm());
      host.actor.reset();
    }
  }

  Dice dice_;
  Tally& tally_;
  Referee referee_;
  v1::JobConfig config_;
  core::Options options_{.journaled = true};
  std::unique_ptr<Coordinator> core_;
  testing::MemoryStorage storage_;
  server::Journal journal_{storage_, {.piece = 1 << 13, .least_log = 1 << 14}};
  std::optional<Coordinator::Records> batch_;  // Being committed.
  std::optional<Coordinator::Records> snapshot_;
  Instant commit_at_;
  std::list<Wire> wires_;
  std::vector<Host> hosts_;
  uint64_t last_id_ = 0;
  Instant now_;
  Instant stalled_until_;
};

}  // namespace

absl::Status Simulate(uint64_t seed, Tally& tally) {
  return World(seed, tally).Run();
}

}  // namespace muster::simulation
