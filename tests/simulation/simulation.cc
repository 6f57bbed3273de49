#include "tests/simulation/simulation.h"

#include <algorithm>
#include <deque>
#include <list>
#include <memory>
#include <optional>

#include "tests/simulation/actor.h"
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
    core_ = std::make_unique<Coordinator>(options_);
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
    const int kind = dice_.Below(12);
    if (kind == 0) {
      ++tally_["coordinator restarted"];
      Restart();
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
    const std::string before = encoded(*core_);
    if (dice_.OneIn(2)) journal_ = core_->Snapshot();
    ++options_.seed;
    core_ = std::make_unique<Coordinator>(options_, journal_);
    const Coordinator::Records settled = core_->TakeRecords();
    referee_.Require(!settled.empty() || encoded(*core_) == before,
                     "4: a replay differs");
    journal_.insert(journal_.end(), settled.begin(), settled.end());
    for (Wire& wire : wires_) {
      if (std::exchange(wire.link, 0) != 0) Put(wire, wire.down, std::nullopt);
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
    for (Wire& wire : wires_) {
      if (wire.link == 0) continue;
      if (const absl::Cord frame = core_->TakeFrame(wire.link);
          !frame.empty()) {
        Put(wire, wire.down, frame);
      } else if (core_->InputOf(wire.link) == Coordinator::Input::kClose) {
        core_->Close(std::exchange(wire.link, 0));
        Put(wire, wire.down, std::nullopt);
      }
    }
    for (auto& record : core_->TakeRecords()) {
      referee_.Committed(record);
      journal_.push_back(std::move(record));
    }
    core_->TakeChangedLinks();
    core_->TakeLog();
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
  Coordinator::Records journal_;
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
