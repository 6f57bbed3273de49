#include "comm/ledger.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "wire/error.h"

namespace muster::internal {
namespace {

// More than a rank makes between a heartbeat and the answer to it.
constexpr size_t kMostEntries = 1 << 17;

}  // namespace

void Ledger::Add(const Operation& operation) {
  for (const int peer : operation.to) {
    traffic_[peer].set_sends(traffic_[peer].sends() + 1);
  }
  for (const int peer : operation.from) {
    traffic_[peer].set_receives(traffic_[peer].receives() + 1);
  }
  if (!operation.is_collective()) return;
  const uint64_t call = Hash(operation);
  if (auto [it, added] = names_.try_emplace(call); added) {
    it->second = Describe(operation);
  }
  entries_.push_back({call, std::max<uint64_t>(Mix(digest(), call), 1)});
  if (entries_.size() > kMostEntries) {
    entries_.pop_front();
    ++skipped_;
  }
  if (names_.size() > 2 * kMostEntries) {
    absl::flat_hash_set<uint64_t> used;
    for (const Entry& entry : entries_) used.insert(entry.call);
    absl::erase_if(
        names_, [&](const auto& name) { return !used.contains(name.first); });
  }
}

std::string Ledger::Latest() const {
  return entries_.empty() ? "" : names_.at(entries_.back().call);
}

bool Ledger::Contradicts(const v1::Mark& mark) const {
  return mark.count() > skipped_ && mark.count() <= count() &&
         entries_[mark.count() - skipped_ - 1].digest != mark.digest();
}

v1::History Ledger::HistoryUpTo(uint64_t count) const {
  v1::History history;
  history.set_skipped(skipped_);
  for (uint64_t i = 0; i + skipped_ < count; ++i) {
    const uint64_t call = entries_[i].call;
    history.add_calls(call);
    history.mutable_names()->try_emplace(call, names_.at(call));
  }
  return history;
}

absl::Status Ledger::FirstDifference(int rank, const v1::History& other) const {
  const uint64_t first = std::max(skipped_, other.skipped());
  const uint64_t end = std::min(count(), other.skipped() + other.calls_size());
  for (uint64_t i = first; i < end; ++i) {
    const uint64_t ours = entries_[i - skipped_].call;
    const uint64_t theirs = other.calls(static_cast<int>(i - other.skipped()));
    auto name = other.names().find(theirs);
    if (ours == theirs || name == other.names().end()) continue;
    std::pair<int, std::string> a(rank, names_.at(ours));
    std::pair<int, std::string> b(other.rank(), name->second);
    if (b < a) a.swap(b);
    return wire::Invalid("ranks disagree at collective ", i + 1, ": rank ",
                         a.first, " called ", a.second, "; rank ", b.first,
                         " called ", b.second);
  }
  return wire::Invalid("ranks ", rank, " and ", other.rank(),
                       " disagree on one of their first ", first,
                       " collectives, which are too old to be on record");
}

}  // namespace muster::internal
