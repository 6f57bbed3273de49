#include "server/core/generation.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/describe.h"
#include "server/core/membership.h"
#include "server/core/ranks.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

// Returns the members of the next generation, by rank.
std::vector<Member*> ChooseMembers(const Job& job, int size) {
  std::vector<Member*> ready;
  std::vector<Candidate> candidates;
  for (const auto& [order, member] : job.members) {
    if (!member->ready) continue;
    const v1::Join& join = member->join();
    ready.push_back(member);
    candidates.push_back({
        .host = join.host(),
        .local_hint = join.local_hint(),
        .pid = join.pid(),
        .stated_rank = join.has_rank() ? static_cast<int>(join.rank()) : -1,
        .former_rank = member->rank,
    });
  }
  std::vector<std::string_view> former_hosts;
  former_hosts.reserve(job.seats.size());
  for (const Seat& seat : job.seats) former_hosts.push_back(seat.info().host());
  std::vector<Member*> chosen;
  for (const int index : AssignRanks(candidates, size, former_hosts)) {
    chosen.push_back(ready[index]);
  }
  return chosen;
}

// Returns the number of members on each host, by host rank.
std::vector<uint32_t> MakeSeats(const std::vector<Member*>& members,
                                journal::v1::Generation& generation) {
  absl::flat_hash_map<std::string_view, uint32_t> host_ranks;
  std::vector<uint32_t> local_sizes;
  for (const Member* member : members) {
    const v1::Join& join = member->join();
    auto [host, added] = host_ranks.emplace(join.host(), local_sizes.size());
    if (added) local_sizes.push_back(0);
    Seat& seat = *generation.add_seats();
    seat.set_member(member->id());
    seat.set_state(Seat::STATE_PRESENT);
    if (join.has_slot()) *seat.mutable_slot() = join.slot();
    v1::MemberInfo& info = *seat.mutable_info();
    info.set_world_rank(generation.seats_size() - 1);
    info.set_host(join.host());
    info.set_pid(join.pid());
    info.set_host_rank(host->second);
    info.set_local_rank(local_sizes[host->second]++);
  }
  return local_sizes;
}

void DescribeChanges(const Job& job, const std::vector<Member*>& members,
                     v1::Welcome& welcome) {
  constexpr int kMostDepartures = 16;
  std::vector<bool> stays(job.seats.size());
  std::vector<int> newcomers;
  for (int rank = 0; rank < std::ssize(members); ++rank) {
    if (members[rank]->rank < 0) {
      newcomers.push_back(rank);
    } else {
      stays[members[rank]->rank] = true;
    }
  }
  std::vector<int> departed;
  for (int rank = 0; rank < std::ssize(stays); ++rank) {
    if (stays[rank]) continue;
    departed.push_back(rank);
    if (welcome.departures_size() == kMostDepartures) continue;
    const Seat& seat = job.seats[rank];
    welcome.add_departures(absl::StrCat(Describe(seat), " ",
                                        seat.state() == Seat::STATE_REJOINING
                                            ? "became a spare"
                                            : seat.fate()));
  }
  *welcome.mutable_departed() = wire::ToRankSet(departed);
  *welcome.mutable_newcomers() = wire::ToRankSet(newcomers);
}

}  // namespace

void FormGeneration(State& state, Job& job, int size) {
  const std::vector<Member*> members = ChooseMembers(job, size);
  Record record = NewRecord(job);
  const std::vector<uint32_t> local_sizes =
      MakeSeats(members, *record.mutable_generation());

  journal::v1::JobState& saved = job.saved;
  saved.set_generation(saved.generation() + 1);
  saved.set_next_group(wire::kWorld + 1);
  saved.clear_reforming();
  saved.clear_closing_order();
  saved.clear_held();
  SaveJob(state, job);

  v1::Result common;
  v1::Welcome& shared = *common.mutable_welcome();
  shared.set_instance(saved.instance());
  shared.set_generation(saved.generation());
  shared.set_size(size);
  shared.set_host_count(local_sizes.size());
  if (saved.has_committed_step()) {
    shared.set_committed_step(saved.committed_step());
  }
  DescribeChanges(job, members, shared);
  const absl::Cord encoded = common.SerializeAsCord();

  std::vector<int> former_ranks;
  former_ranks.reserve(members.size());
  std::vector<Call> calls;
  for (Member* member : members) {
    former_ranks.push_back(member->rank);
    calls.push_back({member->id(), std::exchange(member->join_number, 0)});
    UpdateReadiness(state, *member);
  }
  Commit(state, std::move(record));
  job.seated_ready = 0;
  job.gave_up.clear();
  job.gave_up_count = 0;
  job.window_start = state.now;

  for (int rank = 0; rank < size; ++rank) {
    const v1::MemberInfo& info = job.seats[rank].info();
    v1::Result own;
    v1::Welcome& welcome = *own.mutable_welcome();
    welcome.set_rank(rank);
    welcome.set_local_rank(info.local_rank());
    welcome.set_local_size(local_sizes[info.host_rank()]);
    welcome.set_host_rank(info.host_rank());
    if (former_ranks[rank] >= 0) welcome.set_former_rank(former_ranks[rank]);
    // A parser merges the two parts.
    absl::Cord result = encoded;
    result.Append(own.SerializeAsString());
    Answer(state, {calls[rank]}, result, Keep::kYes);
  }
  state.Log(job, v1::Event::KIND_FORMED,
            absl::StrCat("job ", wire::Quote(job.name), " formed generation ",
                         saved.generation(), " of size ", size));
}

}  // namespace muster::core
