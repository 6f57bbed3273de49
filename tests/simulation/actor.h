#ifndef MUSTER_TESTS_SIMULATION_ACTOR_H_
#define MUSTER_TESTS_SIMULATION_ACTOR_H_

#include <cstdint>
#include <map>
#include <random>

#include "client/session.h"
#include "tests/simulation/referee.h"

namespace muster::simulation {

// The modulo keeps a seed's run the same under every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  int Below(int bound) { return static_cast<int>(engine_() % bound); }
  bool OneIn(int odds) { return Below(odds) == 0; }
  absl::Duration UpTo(absl::Duration most) { return most * Below(1000) / 1000; }

 private:
  std::mt19937_64 engine_;
};

// A worker's program: it joins, makes random calls, and rejoins when it must.
class Actor {
 public:
  Actor(uint64_t id, const v1::JobConfig& config, Dice& dice, Referee& referee);

  internal::Session& session() { return session_; }

  // Handles results and, if it is time, makes the next call. With `careful`, it
  // makes no mistakes and has patience.
  void Act(Instant now, bool careful);

  // The rounds that it has passed while careful.
  int careful_rounds() const { return careful_rounds_; }
  bool ranked() const { return ranked_; }

 private:
  void Call(v1::Request request, absl::Duration timeout);
  void EnterRound();
  void UseStore();

  const uint64_t id_;
  const v1::JobConfig config_;
  Dice& dice_;
  Referee& referee_;
  internal::Session session_;
  Instant now_;
  bool careful_ = false;

  v1::Welcome place_;
  bool joining_ = false;
  bool ranked_ = false;
  bool must_rejoin_ = false;
  bool in_round_ = false;
  uint64_t rounds_ = 0;
  int careful_rounds_ = 0;
  int tokens_ = 0;
  Instant next_act_;
  std::map<uint64_t, Instant> due_;  // By when each open call must have ended.
};

}  // namespace muster::simulation

#endif  // MUSTER_TESTS_SIMULATION_ACTOR_H_
