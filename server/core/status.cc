#include "server/core/status.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "server/core/config.h"
#include "server/core/describe.h"
#include "server/core/progress.h"
#include "server/core/rounds.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

constexpr int kMostEntries = 16;

// Keeps the entries with the largest `key`.
template <typename Entries, typename Key>
void KeepWorst(Entries& entries, Key key) {
  std::stable_sort(
      entries.begin(), entries.end(),
      [&](const auto& a, const auto& b) { return key(a) > key(b); });
  while (entries.size() > kMostEntries) entries.RemoveLast();
}

std::vector<int> RanksIn(const std::string& states, char letter) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    if (states[rank] == letter) ranks.push_back(rank);
  }
  return ranks;
}

// Who is blocked in one call, by world rank.
struct Waiters {
  absl::btree_set<int> ranks;
  absl::btree_set<std::string> others;  // On whose behalf ranks wait.
  absl::btree_set<int> missing;
  Instant since = kNever;

  void Add(int rank, Instant began) {
    ranks.insert(rank);
    since = std::min(since, began);
  }
};

class Survey {
 public:
  Survey(State& state, Job& job)
      : state_(state),
        job_(job),
        of_hosts_(job.name.ends_with(wire::kHostsSuffix)) {}

  v1::JobStatus Take(bool with_map) {
    status_.set_name(job_.name);
    status_.set_generation(job_.saved.generation());
    status_.set_size(job_.seats.size());
    status_.set_unranked(job_.members.size() - job_.seated - job_.launchers);
    status_.set_last_failure(job_.saved.last_failure());
    status_.set_store_bytes(job_.stored.bytes);
    if (!IsRunning(job_)) status_.set_forming(DescribeShortfall(job_).text);
    status_.set_state(job_.members.empty() ? v1::JobStatus::STATE_EMPTY
                      : job_.seats.empty() ? v1::JobStatus::STATE_FORMING
                      : IsRunning(job_)    ? v1::JobStatus::STATE_RUNNING
                                           : v1::JobStatus::STATE_RECOVERING);
    AddSeats();
    AddStoreWaits(*job_.store);
    for (const auto& [id, group] : job_.groups) AddStoreWaits(group.store);
    if (of_hosts_) {
      CountWorkers();
    } else {
      AddCollectives();
      AddProgress();
    }
    ListWaits();
    if (with_map) AddMap();
    return std::move(status_);
  }

 private:
  const Group& world() const { return job_.groups.at(wire::kWorld); }

  char StateOf(const Seat& seat) const {
    if (seat.state() == Seat::STATE_LEFT) return 'l';
    if (seat.state() == Seat::STATE_DEAD) return 'd';
    const Link* link = state_.members.at(seat.member()).link;
    if (link == nullptr ||
        state_.now > link->last_heard + 2 * state_.options.heartbeat) {
      return 's';
    }
    return seat.state() == Seat::STATE_REJOINING ? 'r' : 'a';
  }

  void AddSeats() {
    for (const Seat& seat : job_.seats) {
      states_.push_back(StateOf(seat));
      status_.set_hosts(std::max(status_.hosts(), seat.info().host_rank() + 1));
      const Member* member = state_.FindMember(seat.member());
      if (member != nullptr && member->join_number != 0 && !of_hosts_) {
        waits_["Rejoin()"].Add(member->rank,
                               member->parked.at(member->join_number).since);
      }
    }
    const std::vector<int> silent = RanksIn(states_, 's');
    status_.set_silent_count(silent.size());
    if (!silent.empty()) {
      status_.set_silent(DescribeRanks(job_, world(), silent));
    }
  }

  void CountWorkers() {
    auto it =
        state_.jobs.find(absl::StripSuffix(job_.name, wire::kHostsSuffix));
    if (it != state_.jobs.end()) status_.set_workers(it->second.slots);
  }

  void AddStoreWaits(const Store& store) {
    for (const auto& [call, wait] : store.waits) {
      const Member& member = state_.members.at(call.member);
      const std::string waiter =
          wire::Printable(wait.op.waiter(), wire::kMaxName);
      // A launcher's own calls would only hide those of its workers.
      if (member.rank < 0 || (waiter.empty() && of_hosts_)) continue;
      Waiters& waiters = waits_[Describe(wait)];
      waiters.Add(member.rank, member.parked.at(call.number).since);
      if (!waiter.empty()) waiters.others.insert(waiter);
    }
  }

  void AddCollectives() {
    for (const auto& [id, group] : job_.groups) {
      for (const auto& [key, round] : group.rounds) {
        Waiters& waiters =
            waits_[Describe(round.arrivals.begin()->second.arrive)];
        for (const auto& [rank, arrival] : round.arrivals) {
          waiters.Add(group.world_ranks[rank], arrival.time);
        }
        for (const int rank : MissingFrom(group, round)) {
          waiters.missing.insert(group.world_ranks[rank]);
        }
      }
      for (const auto& [rank, position] : group.positions) {
        if (position.mark.unfinished() && !position.final &&
            group.failure.ok()) {
          waits_[position.mark.call()].Add(position.world_rank, position.since);
        }
      }
    }
  }

  void AddProgress() {
    if (job_.saved.has_committed_step()) {
      status_.set_committed_step(job_.saved.committed_step());
    }
    const std::vector<Lag> lags = FindLags(state_, job_);
    status_.set_behind_count(lags.size());
    for (const Lag& lag : lags) {
      char& letter = states_[lag.world_rank];
      if (letter == 'a') letter = 'b';
      if (status_.behind_size() == kMostEntries) continue;
      v1::Behind& behind = *status_.add_behind();
      behind.set_rank(lag.world_rank);
      behind.set_host(job_.seats[lag.world_rank].info().host());
      behind.set_call(lag.call);
      behind.set_silent(letter == 's');
      behind.set_seconds(absl::ToDoubleSeconds(lag.duration));
    }
    if (IsRunning(job_) && !lags.empty() &&
        lags.front().duration > state_.options.silence) {
      status_.set_state(v1::JobStatus::STATE_STUCK);
    }
    for (size_t rank = 0; rank < job_.paces.size(); ++rank) {
      if (job_.paces[rank].reporting) {
        status_.set_reporting(status_.reporting() + 1);
      }
      if (!IsPersistentlySlow(job_.paces[rank])) continue;
      v1::Slow& slow = *status_.add_slow();
      slow.set_rank(rank);
      slow.set_host(job_.seats[rank].info().host());
      slow.set_share(job_.paces[rank].share);
    }
    KeepWorst(*status_.mutable_slow(), std::mem_fn(&v1::Slow::share));
  }

  void ListWaits() {
    std::vector<std::pair<Instant, const std::string*>> oldest;
    for (const auto& [call, waiters] : waits_) {
      oldest.emplace_back(waiters.since, &call);
      for (const int rank : waiters.ranks) {
        if (states_[rank] == 'a') states_[rank] = 'w';
      }
    }
    std::ranges::stable_sort(oldest, {},
                             [](const auto& each) { return each.first; });
    if (std::ssize(oldest) > kMostEntries) oldest.resize(kMostEntries);
    for (const auto& [since, call] : oldest) {
      const auto& [ranks, others, missing, began] = waits_.at(*call);
      v1::Waiting& waiting = *status_.add_waiting();
      waiting.set_call(*call);
      waiting.set_count(others.empty() ? ranks.size() : others.size());
      waiting.set_ranks(others.empty()
                            ? wire::FormatRanks({ranks.begin(), ranks.end()})
                            : wire::FormatList({others.begin(), others.end()},
                                               others.size()));
      waiting.set_seconds(absl::ToDoubleSeconds(state_.now - since));
      if (missing.empty()) continue;
      waiting.set_missing(
          DescribeRanks(job_, world(), {missing.begin(), missing.end()}));
    }
  }

  void AddMap() {
    std::vector<std::vector<int>> by_host(status_.hosts());
    for (const Seat& seat : job_.seats) {
      by_host[seat.info().host_rank()].push_back(
          static_cast<int>(seat.info().world_rank()));
    }
    for (const std::vector<int>& ranks : by_host) {
      v1::HostMap& host = *status_.add_map();
      host.set_host(job_.seats[ranks.front()].info().host());
      *host.mutable_ranks() = wire::ToRankSet(ranks);
      for (const int rank : ranks) {
        host.mutable_states()->push_back(states_[rank]);
      }
    }
  }

  State& state_;
  Job& job_;
  const bool of_hosts_;
  v1::JobStatus status_;
  std::string states_;  // By rank, as in HostMap.
  std::map<std::string, Waiters> waits_;
};

}  // namespace

v1::JobStatus StatusOf(State& state, Job& job, bool with_map) {
  return Survey(state, job).Take(with_map);
}

}  // namespace muster::core
