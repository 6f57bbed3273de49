#ifndef MUSTER_SERVER_CORE_KEY_STORE_H_
#define MUSTER_SERVER_CORE_KEY_STORE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"
#include "muster/journal/v1/journal.pb.h"
#include "wire/frames.h"
#include "wire/limits.h"

namespace muster::core {

using MemberId = uint64_t;

using wire::Call;

// Bytes in use, which count towards `parent` too.
struct Meter {
  size_t bytes = 0;
  Meter* parent = nullptr;

  void Add(ptrdiff_t more) {
    for (Meter* meter = this; meter != nullptr; meter = meter->parent) {
      meter->bytes += more;
    }
  }
};

// The contents of one store: keys, queues and watches. It knows nothing of
// requests or waiting. Not thread-safe.
class KeyStore {
 public:
  using Change = journal::v1::StoreChange;

  // What a key or an item is charged beyond its bytes.
  static constexpr size_t kOverhead = 64;

  // The most changes, in bytes, that one result carries: one of the largest
  // size, and a little more.
  static constexpr size_t kMostChangeBytes = wire::kMaxValue + wire::kMiB;

  struct Entry {
    absl::Cord value;
    MemberId owner = 0;
  };
  using Entries = absl::btree_map<std::string, Entry>;

  // An encoded Result.changes field, which is held and charged once for all the
  // watches that have yet to pass it.
  struct Unread {
    absl::Cord field;
    uint64_t order = 0;
  };

  struct Watch {
    std::string prefix;
    uint64_t position = 0;  // Of changes.front().
    std::deque<std::shared_ptr<const Unread>> changes;
    size_t bytes = 0;
    bool overflowed = false;
  };

  // Keeps `job`, which must outlive the store, up to date.
  explicit KeyStore(Meter& job) : meter_{.parent = &job} {}
  KeyStore(const KeyStore&) = delete;
  KeyStore& operator=(const KeyStore&) = delete;
  ~KeyStore() { Refund(meter_.bytes); }

  // The only way to change the store, so that a replay gives the same one.
  // Returns the watches that saw it.
  std::vector<Call> Apply(const Change& change);

  // Emits changes that rebuild the store.
  void Snapshot(absl::FunctionRef<void(Change)> emit) const;

  // Pointers are null for what does not exist, and last until the next Apply.
  const Entry* Find(std::string_view key) const;
  const std::deque<absl::Cord>* FindQueue(std::string_view name) const;
  const Watch* FindWatch(Call watch) const;
  const Entries& entries() const { return entries_; }

  std::vector<std::string> KeysOwnedBy(MemberId member) const;
  std::vector<uint64_t> WatchesOf(MemberId member) const;

 private:
  void Erase(const std::string& key);
  void AddWatch(const Change& change);
  void Trim(Watch& watch, uint64_t position);
  void Log(Watch& watch, const std::shared_ptr<const Unread>& change);
  std::vector<Call> Publish(const std::string& key, const absl::Cord* value);
  void Charge(size_t bytes) { meter_.Add(static_cast<ptrdiff_t>(bytes)); }
  void Refund(size_t bytes) { meter_.Add(-static_cast<ptrdiff_t>(bytes)); }

  Meter meter_;
  uint64_t published_ = 0;
  Entries entries_;
  absl::btree_set<std::pair<MemberId, std::string>> owned_;
  std::map<std::string, std::deque<absl::Cord>, std::less<>> queues_;
  std::map<Call, Watch> watches_;
  // The watches by the length of their prefix, and then by prefix.
  std::map<size_t, std::map<std::string, absl::btree_set<Call>, std::less<>>>
      by_prefix_;
};

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_KEY_STORE_H_
