#include "server/core/describe.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/core/config.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrAppend;
using absl::StrCat;
using v1::Arrive;

std::string Arguments(const Arrive& arrive) {
  constexpr int kMostRanks = 32;
  switch (arrive.kind()) {
    case Arrive::KIND_BROADCAST:
    case Arrive::KIND_GATHER:
    case Arrive::KIND_SCATTER:
      return StrCat("root=", static_cast<int32_t>(arrive.root()));
    case Arrive::KIND_STEP:
      return StrCat(arrive.step());
    case Arrive::KIND_SUBGROUP: {
      const int shown = std::min(arrive.ranks_size(), kMostRanks);
      return StrCat("{",
                    absl::StrJoin(arrive.ranks().begin(),
                                  arrive.ranks().begin() + shown, ", "),
                    shown < arrive.ranks_size() ? ", ...}" : "}");
    }
    default:
      return "";
  }
}

// The slots whose processes are running but have not joined.
std::string DescribeEmptySlots(const Job& job) {
  absl::btree_set<SlotId> filled;
  for (const auto& [order, member] : job.members) {
    const v1::Slot& slot = member->join().slot();
    filled.emplace(slot.launcher(), slot.index());
  }
  std::vector<std::string> hosts;
  for (const auto& [order, launcher] : job.members) {
    std::vector<int> empty;
    for (uint32_t index = 0; index < launcher->join().slots(); ++index) {
      auto exit = launcher->saved.exits().find(index);
      if (!filled.contains({launcher->id(), index}) &&
          (exit == launcher->saved.exits().end() ||
           exit->second.restarting())) {
        empty.push_back(static_cast<int>(index));
      }
    }
    if (empty.empty()) continue;
    hosts.push_back(StrCat("local ", wire::FormatRanks(empty), " on host ",
                           launcher->join().host()));
  }
  return wire::FormatList(hosts, hosts.size(), "; ");
}

std::string DescribeArrivals(const Job& job) {
  std::map<std::string_view, int> counts;
  for (const auto& [order, member] : job.members) {
    if (member->ready) ++counts[member->join().host()];
  }
  std::vector<std::string> hosts;
  hosts.reserve(counts.size());
  for (const auto& [host, count] : counts) {
    hosts.push_back(StrCat(count, " on host ", host));
  }
  return wire::FormatList(hosts, hosts.size());
}

// The ranks that no waiting member has stated or holds.
std::vector<int> UnclaimedRanks(const Job& job) {
  std::vector<bool> claimed(job.config().max_size());
  for (const auto& [order, member] : job.members) {
    if (!member->ready) continue;
    if (member->rank < 0 && !member->join().has_rank()) return {};
    const size_t rank =
        member->rank >= 0 ? member->rank : member->join().rank();
    if (rank < claimed.size()) claimed[rank] = true;
  }
  std::vector<int> missing;
  for (int rank = 0; rank < static_cast<int>(claimed.size()); ++rank) {
    if (!claimed[rank] && !job.gave_up.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

}  // namespace

std::string Describe(const Seat& seat) {
  return StrCat("rank ", seat.info().world_rank(), " on host ",
                seat.info().host(), " (pid ", seat.info().pid(), ")");
}

std::string Describe(const v1::Join& join) {
  return StrCat(join.slots() > 0 ? "`muster run`, " : "", "pid ", join.pid(),
                " on host ", join.host());
}

std::string Describe(const Member& member) {
  return member.rank >= 0 ? Describe(member.job->seats[member.rank])
                          : Describe(member.join());
}

std::string Describe(const Arrive& arrive) {
  static constexpr std::string_view kNames[] = {
      "Round",   "Barrier", "Broadcast", "Gather", "AllGather",
      "Scatter", "Split",   "Subgroup",  "Step",   "Concatenate"};
  static_assert(std::size(kNames) == Arrive::Kind_ARRAYSIZE);
  std::string arguments = Arguments(arrive);
  if (!arrive.label().empty()) {
    StrAppend(&arguments, arguments.empty() ? "" : ", ",
              wire::Quote(arrive.label()));
  }
  return StrCat(kNames[Arrive::Kind_IsValid(arrive.kind()) ? arrive.kind() : 0],
                "(", arguments, ")");
}

std::string Describe(const Store::Wait& wait) {
  switch (wait.op.kind()) {
    case v1::StoreOp::KIND_NEXT_CHANGES:
      return "Watch::Next()";
    case v1::StoreOp::KIND_POP:
      return StrCat("Pop(", wire::Quote(wait.event.second), ")");
    default:
      return StrCat(wait.op.kind() == v1::StoreOp::KIND_GET ? "Get(" : "Wait(",
                    wire::Quote(wait.event.second),
                    wait.op.keys_size() > 1 ? ", ...)" : ")");
  }
}

std::string DescribeRank(const Job& job, const Group& group, int rank) {
  return DescribeRanks(job, group, {rank});
}

std::string DescribeRanks(const Job& job, const Group& group,
                          const std::vector<int>& ranks) {
  constexpr size_t kMostHosts = 6;
  std::vector<std::vector<int>> by_host;
  absl::flat_hash_map<std::string_view, size_t> index;
  const auto host_of = [&](int rank) -> const std::string& {
    return job.seats[group.world_ranks[rank]].info().host();
  };
  for (const int rank : ranks) {
    auto [it, added] = index.emplace(host_of(rank), by_host.size());
    if (added) by_host.emplace_back();
    by_host[it->second].push_back(rank);
  }
  if (by_host.size() > kMostHosts) {
    return StrCat(wire::FormatRanks(ranks), " on ", by_host.size(),
                  " hosts, the first of them ", host_of(ranks.front()));
  }
  std::vector<std::string> parts;
  for (const std::vector<int>& some : by_host) {
    std::vector<int> in_world;
    in_world.reserve(some.size());
    for (const int rank : some) in_world.push_back(group.world_ranks[rank]);
    const bool same = in_world == some;
    std::ranges::sort(in_world);
    parts.push_back(
        StrCat(wire::FormatRanks(some),
               same ? "" : StrCat(" (world ", wire::FormatRanks(in_world), ")"),
               " on host ", host_of(some.front())));
  }
  return absl::StrJoin(parts, ", ");
}

absl::Status GaveUp(std::string_view what, const v1::GiveUp& give_up,
                    std::string_view detail) {
  if (!give_up.timed_out()) {
    return absl::CancelledError(StrCat(what, " was cancelled", detail));
  }
  return absl::DeadlineExceededError(StrCat(
      what, " timed out after ",
      wire::FormatDuration(absl::Milliseconds(give_up.waited_ms())), detail));
}

Shortfall DescribeShortfall(const Job& job) {
  const std::string name = StrCat("job ", wire::Quote(job.name));
  if (job.config().max_size() == 0) {
    return {StrCat("nobody has stated the size of ", name,
                   "; give the join a size, or set WORLD_SIZE")};
  }
  if (IsRunning(job)) {
    return {StrCat(name, " is running with ", job.seats.size(),
                   " members; this one gets a rank when the job re-forms")};
  }
  Shortfall shortfall;
  if (job.seated > job.seated_ready) {
    for (const auto& [order, member] : job.members) {
      if (member->rank >= 0 && !member->ready) {
        shortfall.missing.push_back(member->rank);
      }
    }
    std::ranges::sort(shortfall.missing);
    shortfall.text = StrCat(
        name, " waits for ",
        DescribeRanks(job, job.groups.at(wire::kWorld), shortfall.missing),
        " to rejoin or leave");
    return shortfall;
  }
  std::string& text = shortfall.text;
  text = StrCat(name, " has ", job.ready, " of ", job.config().max_size(),
                " members");
  if (MinSize(job) < static_cast<int>(job.config().max_size())) {
    StrAppend(&text, " and needs ", MinSize(job));
  }
  shortfall.missing = UnclaimedRanks(job);
  if (const std::string slots = DescribeEmptySlots(job); !slots.empty()) {
    StrAppend(&text, "; missing: ", slots);
  } else if (!shortfall.missing.empty()) {
    StrAppend(&text, "; missing: ", wire::FormatRanks(shortfall.missing));
  } else if (job.ready > 0) {
    StrAppend(&text, "; here: ", DescribeArrivals(job));
  }
  if (job.gave_up_count > 0) {
    StrAppend(&text, "; ", job.gave_up_count, " more came, but gave up");
  }
  if (!job.seats.empty() && !job.saved.last_failure().empty()) {
    StrAppend(&text, "; it last failed because ", job.saved.last_failure());
  }
  return shortfall;
}

}  // namespace muster::core
