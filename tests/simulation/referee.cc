#include "tests/simulation/referee.h"

#include <algorithm>

#include "absl/strings/str_split.h"

namespace muster::simulation {
namespace {

using v1::StoreOp;

// A token is followed by padding, which can make a request go in chunks.
std::string Token(const std::string& value) {
  return value.substr(0, value.find(' '));
}

// Whether the member was cut off before it could hear the answer.
bool Unheard(const v1::Error& error) {
  return error.message().contains("unknown") ||
         error.message().contains("cannot reach") ||
         error.message().contains("this member");
}

}  // namespace

void Referee::Require(bool condition, std::string_view promise) {
  if (!condition) status_.Update(absl::InternalError(promise));
}

int64_t Referee::Asked(const v1::Request& request, const v1::Welcome& place) {
  const StoreOp& op = request.store();
  if (op.kind() == StoreOp::KIND_ADD) ++adds_;
  if (op.kind() == StoreOp::KIND_APPEND) {
    appended_[Token(op.values(0))] = Fate::kUnknown;
  }
  if (op.kind() == StoreOp::KIND_PUSH) pushed_.insert(Token(op.values(0)));
  if (request.has_arrive()) {
    const v1::Arrive& arrive = request.arrive();
    rounds_[{request.generation(), arrive.index()}]
        .calls[static_cast<int>(place.rank())] =
        absl::StrCat(arrive.kind(), " ", arrive.label());
  }
  return sums_.empty() ? 0 : *sums_.rbegin();
}

void Referee::Answered(uint64_t member, const v1::Request& request,
                       const v1::Welcome& place, int64_t floor,
                       const v1::Result& result) {
  Require(!result.has_error() || !result.error().message().empty(),
          "1: an error has no cause");
  if (result.has_welcome()) Welcomed(member, place, result.welcome());
  if (request.has_arrive()) Decided(request, place, result);
  if (request.has_store()) Stored(request, floor, result);
}

void Referee::Welcomed(uint64_t member, const v1::Welcome& before,
                       const v1::Welcome& welcome) {
  const uint64_t generation = welcome.generation();
  Require(generation > before.generation(), "3: generations go backwards");
  Require(welcome.rank() < welcome.size(), "5: a rank is out of range");
  Require(
      holders_.emplace(std::pair(generation, welcome.rank()), member).second,
      "5: two members have one rank");
  Require(sizes_.emplace(generation, welcome.size()).first->second ==
              welcome.size(),
          "5: members of a generation differ on its size");
  if (!welcome.has_former_rank()) return;
  ++tally_["survivor rejoined"];
  Require(generation == before.generation() + 1 &&
              welcome.former_rank() == before.rank(),
          "3: a survivor has the wrong former rank");
  Require(before.rank() >= welcome.size() || welcome.rank() == before.rank(),
          "3: a survivor lost a rank that still exists");
}

void Referee::Decided(const v1::Request& request, const v1::Welcome& place,
                      const v1::Result& result) {
  if (Unheard(result.error())) {
    ++tally_["verdict unheard"];
    return;
  }
  Round& round = rounds_[{request.generation(), request.arrive().index()}];
  const bool passed = !result.has_error();
  ++tally_[absl::StrCat(
      "round ", absl::StatusCodeToString(
                    static_cast<absl::StatusCode>(result.error().code())))];
  Require(round.passed.value_or(passed) == passed,
          "2: a round has two verdicts");
  const std::string step = result.step().SerializeAsString();
  Require(!round.passed || round.step == step, "2: a step has two outcomes");
  round.passed = passed;
  round.step = step;
  if (!passed) return;
  Require(round.calls.size() == place.size(),
          "2: a round passed without everyone");
  for (const auto& [rank, call] : round.calls) {
    Require(call == round.calls.begin()->second,
            "5: a round passed over a disagreement");
    if (request.arrive().kind() != v1::Arrive::KIND_ALL_GATHER) continue;
    Require(rank < result.values_size() &&
                result.values(rank) == Tag(request.generation(), rank),
            "3: a round has a wrong or stale value");
  }
}

void Referee::Stored(const v1::Request& request, int64_t floor,
                     const v1::Result& result) {
  const StoreOp& op = request.store();
  if (op.kind() == StoreOp::KIND_APPEND &&
      !result.error().message().contains("unknown")) {
    appended_[Token(op.values(0))] =
        result.has_error() ? Fate::kNotDone : Fate::kDone;
  }
  if (result.has_error()) return;
  ++tally_["store call"];
  if (op.kind() == StoreOp::KIND_ADD) {
    Require(result.number() > floor, "4: an add missed one that had finished");
    Require(result.number() <= adds_, "4: an add took effect twice");
    Require(sums_.insert(result.number()).second,
            "4: two adds have one result");
  } else if (op.kind() == StoreOp::KIND_POP) {
    const std::string item = Token(result.values(0));
    Require(pushed_.contains(item) && popped_.insert(item).second,
            "4: an item was popped twice");
  } else if (op.kind() == StoreOp::KIND_GET) {
    Require(
        result.values(0).starts_with(absl::StrCat(request.generation(), "/")),
        "3: a key outlived its generation");
  }
}

void Referee::Committed(const journal::v1::Record& record) {
  if (record.has_tombstone()) evicted_.insert(record.tombstone().member());
  // Tokens begin with their writer's incarnation.
  const std::string value(record.store().value());
  if (value.starts_with('@')) {
    Require(!evicted_.contains(std::stoull(Token(value).substr(1))),
            "3: an evicted member wrote");
  }
}

void Referee::Audit(const core::Coordinator::Records& snapshot) {
  std::map<std::string, int> counts;
  for (const journal::v1::Record& record : snapshot) {
    if (record.store().key() != "log") continue;
    const std::string log(record.store().value());
    for (const std::string_view token :
         absl::StrSplit(log, ' ', absl::SkipEmpty())) {
      ++counts[std::string(token)];
    }
  }
  for (const auto& [token, fate] : appended_) {
    Require(counts[token] <= 1, "4: a write took effect twice");
    Require(fate != Fate::kDone || counts[token] == 1,
            "4: an acknowledged write is lost");
    Require(fate != Fate::kNotDone || counts[token] == 0,
            "4: a refused write took effect");
  }
}

}  // namespace muster::simulation
