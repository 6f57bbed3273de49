// Where a coordinator keeps what it has acknowledged.
#ifndef MUSTER_SERVER_JOURNAL_H_
#define MUSTER_SERVER_JOURNAL_H_

#include <algorithm>
#include <utility>

#include "server/core/coordinator.h"

namespace muster::server {

// A journal in memory, from which another coordinator in the same process can
// carry on. It stays within a constant factor of the state. Not thread-safe.
class MemoryJournal {
 public:
  // Takes the records of the core's last event.
  void Commit(core::Coordinator& core) {
    for (auto& record : core.TakeRecords()) {
      bytes_ += record.SpaceUsedLong();
      records_.push_back(std::move(record));
    }
    if (bytes_ < compact_at_) return;
    records_ = core.Snapshot();
    bytes_ = 0;
    for (const auto& record : records_) bytes_ += record.SpaceUsedLong();
    compact_at_ = std::max(kLeastCompacted, 2 * bytes_);
  }

  const core::Coordinator::Records& records() const { return records_; }

 private:
  static constexpr size_t kLeastCompacted = 1 << 16;

  core::Coordinator::Records records_;
  size_t bytes_ = 0;
  size_t compact_at_ = kLeastCompacted;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_JOURNAL_H_
