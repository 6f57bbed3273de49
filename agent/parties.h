#ifndef MUSTER_AGENT_PARTIES_H_
#define MUSTER_AGENT_PARTIES_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/v1/link.pb.h"
#include "wire/limits.h"

namespace muster::agent {

// Learns how many of a host's members take part in each group's rounds, so that
// a relay can send their arrivals together. That delays nobody, as the round
// needs them all. A wrong guess costs only time. Not thread-safe.
class Parties {
 public:
  // Returns whether the batch is an arrival that others are expected to follow.
  bool Sent(const v1::Batch& batch) {
    if (batch.requests_size() != 1) return false;
    const v1::Request& request = batch.requests(0);
    const bool arrives = request.has_arrive() &&
                         request.arrive().kind() != v1::Arrive::KIND_SUBGROUP;
    const bool joins = request.has_rejoin() ||
                       (request.has_join() && request.join().slots() == 0);
    if (request.has_give_up() || !(arrives || joins)) return false;
    const uint64_t group = arrives ? request.arrive().group() : wire::kWorld;
    if (!waits_.try_emplace(batch.member(), request.number(), group).second) {
      return false;
    }
    Party& party = parties_[group];
    return ++party.waiting < party.expected && arrives;
  }

  void Answered(uint64_t member, uint64_t number) {
    const auto wait = waits_.find(member);
    if (wait == waits_.end() || wait->second.number != number) {
      return;
    }
    if (parties_[wait->second.group].answered++ == 0) {
      decided_.push_back(wait->second.group);
    }
    Forget(member);
  }

  // Those who were answered in one frame are likely to share the next round.
  void EndFrame() {
    constexpr size_t kMostParties = 4096;
    for (const uint64_t group : std::exchange(decided_, {})) {
      Party& party = parties_[group];
      party.expected = std::exchange(party.answered, 0);
    }
    if (parties_.size() > kMostParties) *this = {};
  }

  void Forget(uint64_t member) {
    if (const auto wait = waits_.extract(member)) {
      --parties_[wait.mapped().group].waiting;
    }
  }

 private:
  struct Wait {
    uint64_t number;
    uint64_t group;
  };
  struct Party {
    int expected = 0;
    int waiting = 0;
    int answered = 0;
  };

  absl::flat_hash_map<uint64_t, Wait> waits_;  // By member.
  absl::flat_hash_map<uint64_t, Party> parties_;
  std::vector<uint64_t> decided_;
};

}  // namespace muster::agent

#endif  // MUSTER_AGENT_PARTIES_H_
