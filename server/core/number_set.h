#ifndef MUSTER_SERVER_CORE_NUMBER_SET_H_
#define MUSTER_SERVER_CORE_NUMBER_SET_H_

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "absl/container/btree_map.h"

namespace muster::core {

// A set of request numbers, kept as ranges. Not thread-safe.
class NumberSet {
 public:
  // Numbers must be below 2^62, as wire::CheckBatch ensures.

  bool Contains(uint64_t number) const {
    auto after = ranges_.upper_bound(number);
    return after != ranges_.begin() && std::prev(after)->second >= number;
  }

  // Adds `first` to `last`, both included.
  void Add(uint64_t first, uint64_t last) {
    auto after = ranges_.upper_bound(first);
    while (after != ranges_.end() && after->first <= last + 1) {
      last = std::max(last, after->second);
      after = ranges_.erase(after);
    }
    if (after != ranges_.begin() && std::prev(after)->second + 1 >= first) {
      std::prev(after)->second = std::max(std::prev(after)->second, last);
    } else {
      ranges_.emplace_hint(after, first, last);
    }
  }

  // From first to last number. The ranges do not touch.
  const absl::btree_map<uint64_t, uint64_t>& ranges() const { return ranges_; }

 private:
  absl::btree_map<uint64_t, uint64_t> ranges_;
};

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_NUMBER_SET_H_
