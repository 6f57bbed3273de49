#include "server/core/key_store.h"

#include "wire/frames.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

// A watch holds its last result until it asks for the next, and may fall as far
// behind again.
constexpr size_t kMaxWatchBytes = 2 * KeyStore::kMostChangeBytes;

}  // namespace

std::vector<Call> KeyStore::Apply(const Change& change) {
  const std::string& key = change.key();
  const Call watch{change.owner(), change.watch()};
  switch (change.kind()) {
    case Change::KIND_PUT:
    case Change::KIND_APPEND: {
      auto [it, added] = entries_.try_emplace(key);
      Entry& entry = it->second;
      if (added) Charge(key.size() + kOverhead);
      if (change.kind() == Change::KIND_PUT) {
        Refund(entry.value.size());
        entry.value.Clear();
        if (entry.owner != 0) owned_.erase({entry.owner, key});
        entry.owner = change.owner();
        if (entry.owner != 0) owned_.emplace(entry.owner, key);
      }
      Charge(change.value().size());
      entry.value.Append(change.value());
      return Publish(key, &entry.value);
    }
    case Change::KIND_ERASE:
      Erase(key);
      return Publish(key, nullptr);
    case Change::KIND_PUSH:
      Charge(key.size() + change.value().size() + kOverhead);
      queues_[key].push_back(change.value());
      break;
    case Change::KIND_POP: {
      std::deque<absl::Cord>& queue = queues_.at(key);
      Refund(key.size() + queue.front().size() + kOverhead);
      queue.pop_front();
      if (queue.empty()) queues_.erase(key);
      break;
    }
    case Change::KIND_WATCH:
      AddWatch(change);
      break;
    case Change::KIND_UNREAD: {
      const auto unread =
          std::make_shared<const Unread>(change.value(), ++published_);
      for (int i = 0; i + 1 < change.readers_size(); i += 2) {
        Log(watches_.at({change.readers(i), change.readers(i + 1)}), unread);
      }
      break;
    }
    case Change::KIND_TRIM:
      Trim(watches_.at(watch), change.position());
      break;
    case Change::KIND_UNWATCH: {
      Watch gone = std::move(watches_.extract(watch).mapped());
      Trim(gone, UINT64_MAX);
      Refund(gone.prefix.size() + kOverhead);
      auto& same_length = by_prefix_.at(gone.prefix.size());
      same_length.at(gone.prefix).erase(watch);
      if (same_length.at(gone.prefix).empty()) same_length.erase(gone.prefix);
      if (same_length.empty()) by_prefix_.erase(gone.prefix.size());
      break;
    }
    default:
      break;
  }
  return {};
}

void KeyStore::Erase(const std::string& key) {
  auto it = entries_.find(key);
  Refund(key.size() + it->second.value.size() + kOverhead);
  if (it->second.owner != 0) owned_.erase({it->second.owner, key});
  entries_.erase(it);
}

void KeyStore::AddWatch(const Change& change) {
  const Call id{change.owner(), change.watch()};
  Watch& watch = watches_[id];
  watch.prefix = change.key();
  watch.position = change.position();
  watch.overflowed = change.overflowed();

  Charge(watch.prefix.size() + kOverhead);
  by_prefix_[watch.prefix.size()][watch.prefix].insert(id);
}

void KeyStore::Trim(Watch& watch, uint64_t position) {
  for (; watch.position < position && !watch.changes.empty();
       ++watch.position) {
    const auto& change = watch.changes.front();
    watch.bytes -= change->field.size() + kOverhead;
    Refund(kOverhead + (change.use_count() == 1 ? change->field.size() : 0));
    watch.changes.pop_front();
  }
}

void KeyStore::Log(Watch& watch, const std::shared_ptr<const Unread>& change) {
  Charge(kOverhead + (change.use_count() == 1 ? change->field.size() : 0));
  watch.bytes += change->field.size() + kOverhead;
  watch.changes.push_back(change);
}

std::vector<Call> KeyStore::Publish(const std::string& key,
                                    const absl::Cord* value) {
  std::vector<Call> told;
  for (const auto& [length, prefixes] : by_prefix_) {
    auto it = prefixes.find(std::string_view(key).substr(0, length));
    if (it == prefixes.end()) continue;
    told.append_range(it->second);
  }
  if (told.empty()) return told;

  absl::Cord change;
  wire::AppendField(change, v1::Change::kKeyFieldNumber, absl::Cord(key));
  if (value != nullptr) {
    wire::AppendField(change, v1::Change::kValueFieldNumber, *value);
  } else {
    wire::AppendNumber(change, v1::Change::kDeletedFieldNumber, 1);
  }
  absl::Cord field;
  wire::AppendField(field, v1::Result::kChangesFieldNumber, change);
  const size_t bytes = field.size() + kOverhead;
  const auto shared =
      std::make_shared<const Unread>(std::move(field), ++published_);
  for (const Call id : told) {
    Watch& watch = watches_.at(id);
    watch.overflowed = watch.overflowed || watch.bytes + bytes > kMaxWatchBytes;
    if (!watch.overflowed) Log(watch, shared);
  }
  return told;
}

void KeyStore::Snapshot(absl::FunctionRef<void(Change)> emit) const {
  const auto make = [](Change::Kind kind, const std::string& key,
                       const absl::Cord& value, MemberId owner) {
    Change change;
    change.set_kind(kind);
    change.set_key(key);
    change.set_value(value);
    change.set_owner(owner);
    return change;
  };
  for (const auto& [key, entry] : entries_) {
    emit(make(Change::KIND_PUT, key, entry.value, entry.owner));
  }
  for (const auto& [name, queue] : queues_) {
    for (const absl::Cord& item : queue) {
      emit(make(Change::KIND_PUSH, name, item, 0));
    }
  }
  // Watches come last, so that they do not see the keys above as changes.
  absl::btree_map<uint64_t, Change> unread;
  for (const auto& [id, watch] : watches_) {
    Change change = make(Change::KIND_WATCH, watch.prefix, {}, id.member);
    change.set_watch(id.number);
    change.set_position(watch.position);
    change.set_overflowed(watch.overflowed);
    emit(std::move(change));
    for (const auto& each : watch.changes) {
      auto [it, added] = unread.try_emplace(each->order);
      if (added) it->second = make(Change::KIND_UNREAD, "", each->field, 0);
      it->second.add_readers(id.member);
      it->second.add_readers(id.number);
    }
  }
  for (auto& [order, change] : unread) emit(std::move(change));
}

const KeyStore::Entry* KeyStore::Find(std::string_view key) const {
  auto it = entries_.find(key);
  return it == entries_.end() ? nullptr : &it->second;
}

const std::deque<absl::Cord>* KeyStore::FindQueue(std::string_view name) const {
  auto it = queues_.find(name);
  return it == queues_.end() ? nullptr : &it->second;
}

const KeyStore::Watch* KeyStore::FindWatch(Call watch) const {
  auto it = watches_.find(watch);
  return it == watches_.end() ? nullptr : &it->second;
}

std::vector<std::string> KeyStore::KeysOwnedBy(MemberId member) const {
  std::vector<std::string> keys;
  for (auto it = owned_.lower_bound({member, ""});
       it != owned_.end() && it->first == member; ++it) {
    keys.push_back(it->second);
  }
  return keys;
}

std::vector<uint64_t> KeyStore::WatchesOf(MemberId member) const {
  std::vector<uint64_t> numbers;
  for (auto it = watches_.lower_bound({member, 0});
       it != watches_.end() && it->first.member == member; ++it) {
    numbers.push_back(it->first.number);
  }
  return numbers;
}

}  // namespace muster::core
