#include "server/core/verdicts.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/config.h"
#include "server/core/groups.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

using v1::Arrive;

void AddValue(absl::Cord& result, std::string& value) {
  wire::AppendField(result, v1::Result::kValuesFieldNumber,
                    absl::Cord(std::move(value)));
}

absl::Cord AllValues(Round& round) {
  absl::Cord result;
  for (auto& [rank, arrival] : round.arrivals) {
    for (std::string& value : *arrival.arrive.mutable_values()) {
      AddValue(result, value);
    }
  }
  // Each link would otherwise pay for each of many small pieces.
  if (result.size() <= wire::kMaxMessage / 8) result.Flatten();
  return result;
}

absl::Cord Concatenation(const Round& round) {
  std::string whole;
  whole.reserve(round.bytes);
  for (const auto& [rank, arrival] : round.arrivals) {
    whole += arrival.arrive.values(0);
  }
  absl::Cord result;
  AddValue(result, whole);
  return result;
}

// Makes a group of `ranks` of the parent, and tells them their places.
void MakeGroup(State& state, Job& job, const Group& parent, const Round& round,
               const std::vector<int>& ranks) {
  std::vector<int> world_ranks;
  world_ranks.reserve(ranks.size());
  for (const int rank : ranks) world_ranks.push_back(parent.world_ranks[rank]);
  v1::Result result;
  v1::NewGroup& made = *result.mutable_group();
  made.set_id(CreateGroup(state, job, world_ranks));
  made.set_size(ranks.size());
  for (const int rank : ranks) {
    Answer(state, {round.arrivals.at(rank).call}, result.SerializeAsCord(),
           Keep::kYes);
    made.set_rank(made.rank() + 1);
  }
}

void Split(State& state, Job& job, const Group& parent, const Round& round) {
  std::map<int64_t, std::vector<int>> colors;
  for (const auto& [rank, arrival] : round.arrivals) {
    if (arrival.arrive.color() >= 0) {
      colors[arrival.arrive.color()].push_back(rank);
    } else {
      Answer(state, {arrival.call}, {}, Keep::kYes);
    }
  }
  for (auto& [color, ranks] : colors) {
    std::ranges::stable_sort(ranks, {}, [&](int rank) {
      return round.arrivals.at(rank).arrive.key();
    });
    MakeGroup(state, job, parent, round, ranks);
  }
}

absl::Status CheckGroupCount(State& state, const Round& round) {
  constexpr size_t kMostGroups = 1 << 16;
  for (const auto& [rank, arrival] : round.arrivals) {
    if (state.members.at(arrival.call.member).groups.size() >= kMostGroups) {
      return absl::ResourceExhaustedError(
          absl::StrCat("rank ", rank, " is in ", kMostGroups,
                       " groups, which is the limit"));
    }
  }
  return absl::OkStatus();
}

absl::Cord Step(State& state, Job& job, const Round& round) {
  std::vector<int> vetoes;
  for (const auto& [rank, arrival] : round.arrivals) {
    if (arrival.arrive.veto()) vetoes.push_back(rank);
  }
  if (vetoes.empty()) {
    job.saved.set_committed_step(round.arrivals.at(0).arrive.step());
  }
  const int size = static_cast<int>(job.seats.size());
  if (!job.departing.empty() || SizeFor(job, size + job.ready) > size) {
    job.saved.set_reforming(true);
  }
  SaveJob(state, job);

  v1::Result result;
  v1::StepVerdict& verdict = *result.mutable_step();
  *verdict.mutable_vetoes() = wire::ToRankSet(vetoes);
  verdict.set_reform(job.saved.reforming());
  *verdict.mutable_departing() =
      wire::ToRankSet({job.departing.begin(), job.departing.end()});
  return result.SerializeAsCord();
}

}  // namespace

void CompleteRound(State& state, Job& job, const Group& group, Round& round,
                   std::vector<Call> calls) {
  for (const auto& [rank, arrival] : round.arrivals) {
    Pace& pace = job.paces[group.world_ranks[rank]];
    pace.waited += state.now - arrival.time;
    pace.reporting = true;
  }
  const Arrive& first = round.arrivals.begin()->second.arrive;
  const int root = static_cast<int>(first.root());
  switch (first.kind()) {
    case Arrive::KIND_GATHER:
      Answer(state, {calls[root]}, AllValues(round), Keep::kYes);
      calls.erase(calls.begin() + root);
      Answer(state, calls, {}, Keep::kYes);
      break;
    case Arrive::KIND_CONCATENATE:
      Answer(state, calls, Concatenation(round), Keep::kYes);
      break;
    case Arrive::KIND_SCATTER:
      for (int rank = 0; rank < std::ssize(calls); ++rank) {
        absl::Cord result;
        AddValue(result, *round.arrivals.at(root).arrive.mutable_values(rank));
        Answer(state, {calls[rank]}, result, Keep::kYes);
      }
      break;
    case Arrive::KIND_SPLIT:
    case Arrive::KIND_SUBGROUP:
      if (const absl::Status error = CheckGroupCount(state, round);
          !error.ok()) {
        Answer(state, calls, ErrorResult(error), Keep::kYes);
      } else if (first.kind() == Arrive::KIND_SPLIT) {
        Split(state, job, group, round);
      } else {
        MakeGroup(state, job, group, round,
                  {first.ranks().begin(), first.ranks().end()});
      }
      break;
    case Arrive::KIND_STEP:
      Answer(state, calls, Step(state, job, round), Keep::kYes);
      break;
    default:  // A barrier has no values, and a broadcast has one.
      Answer(state, calls, AllValues(round), Keep::kYes);
  }
}

}  // namespace muster::core
