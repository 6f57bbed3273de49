#ifndef MUSTER_COMM_LEDGER_H_
#define MUSTER_COMM_LEDGER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "comm/operation.h"
#include "muster/v1/result.pb.h"

namespace muster::internal {

// A rank's record of its recent collectives. The digest after each call covers
// all calls so far. Not thread-safe.
class Ledger {
 public:
  void Add(const Operation& operation);

  // Sends and receives so far, by peer. They are not in count() or digest().
  const std::map<int, v1::Traffic>& traffic() const { return traffic_; }

  uint64_t count() const { return skipped_ + entries_.size(); }
  // Never 0 after the first call.
  uint64_t digest() const {
    return entries_.empty() ? 0 : entries_.back().digest;
  }
  // Empty before the first call.
  std::string Latest() const;

  // Whether another rank's mark is known to differ from this record.
  bool Contradicts(const v1::Mark& mark) const;

  // The calls up to the `count`-th.
  v1::History HistoryUpTo(uint64_t count) const;

  // The error that shows the first call in which the two records differ.
  absl::Status FirstDifference(int rank, const v1::History& other) const;

 private:
  struct Entry {
    uint64_t call;
    uint64_t digest;
  };

  std::deque<Entry> entries_;
  uint64_t skipped_ = 0;
  std::map<int, v1::Traffic> traffic_;
  absl::flat_hash_map<uint64_t, std::string> names_;
};

}  // namespace muster::internal

#endif  // MUSTER_COMM_LEDGER_H_
