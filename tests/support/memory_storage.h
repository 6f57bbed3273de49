#ifndef MUSTER_TESTS_SUPPORT_MEMORY_STORAGE_H_
#define MUSTER_TESTS_SUPPORT_MEMORY_STORAGE_H_

#include <climits>
#include <string>

#include "server/journal/storage.h"

namespace muster::testing {

// Takes only small changes, and can be made to fail.
struct MemoryStorage : server::Storage {
  std::string name() const override { return "the memory"; }
  size_t capacity() const override { return most_bytes; }
  absl::StatusOr<Entries> Load() override { return entries; }

  absl::Status Commit(const Change& change) override {
    if (commits_left-- <= 0) return absl::AbortedError("the power failed");
    for (const auto& [begin, end] : change.erasures) {
      entries.erase(entries.lower_bound(begin), entries.lower_bound(end));
    }
    for (const auto& [key, value] : change.puts) entries[key] = value;
    return absl::OkStatus();
  }

  Entries entries;
  size_t most_bytes = 256;
  int commits_left = INT_MAX;
};

}  // namespace muster::testing

#endif  // MUSTER_TESTS_SUPPORT_MEMORY_STORAGE_H_
