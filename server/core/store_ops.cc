#include "server/core/store_ops.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/core/records.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using v1::StoreOp;

absl::Cord NumberResult(int64_t number) {
  absl::Cord result;
  // The field is a sint64, so the sign goes in the lowest bit.
  wire::AppendNumber(
      result, v1::Result::kNumberFieldNumber,
      static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63));
  return result;
}

absl::Cord FlagResult(bool flag, const KeyStore::Entry* entry = nullptr) {
  absl::Cord result;
  wire::AppendNumber(result, v1::Result::kFlagFieldNumber, flag ? 1 : 0);
  if (entry != nullptr) {
    wire::AppendField(result, v1::Result::kValuesFieldNumber, entry->value);
  }
  return result;
}

Store::Event WatchEvent(Call watch) {
  return {StoreOp::KIND_WATCH, absl::StrCat(watch.member, "/", watch.number)};
}

size_t Cost(const std::string& key, size_t value_size) {
  return key.size() + value_size + KeyStore::kOverhead;
}

size_t Cost(const std::string& key, const KeyStore::Entry* entry) {
  return entry == nullptr ? 0 : Cost(key, entry->value.size());
}

std::optional<int64_t> ToNumber(const absl::Cord& value) {
  constexpr size_t kLongestNumber = 64;
  int64_t number = 0;
  if (value.size() > kLongestNumber ||
      !absl::SimpleAtoi(std::string(value), &number)) {
    return std::nullopt;
  }
  return number;
}

bool Counts(const StoreOp& op) {
  return op.kind() == StoreOp::KIND_WAIT && op.amount() > 0;
}

// Whether the key is as a get, a wait or a check wants it.
bool Has(const KeyStore& data, const StoreOp& op, const std::string& key) {
  const KeyStore::Entry* entry = data.Find(key);
  if (Counts(op)) {
    return entry != nullptr && ToNumber(entry->value) >= op.amount();
  }
  return entry != nullptr || (op.or_queue() && op.kind() != StoreOp::KIND_GET &&
                              data.FindQueue(key) != nullptr);
}

}  // namespace

std::optional<absl::StatusOr<absl::Cord>> StoreOps::Run(Call call,
                                                        Store::Wait& wait) {
  switch (wait.op.kind()) {
    case StoreOp::KIND_GET:
    case StoreOp::KIND_WAIT:
      return AwaitKeys(wait);
    case StoreOp::KIND_POP:
      return Pop(wait);
    case StoreOp::KIND_NEXT_CHANGES:
      return NextChanges(call, wait);
    default:
      return RunAtOnce(call, wait.op);
  }
}

StoreOps::Outcome StoreOps::RunAtOnce(Call call, StoreOp& op) {
  const KeyStore& data = store_.data;
  switch (op.kind()) {
    case StoreOp::KIND_SET:
      return Set(call, op);
    case StoreOp::KIND_TRY_GET: {
      const KeyStore::Entry* entry = data.Find(op.keys(0));
      return FlagResult(entry != nullptr, entry);
    }
    case StoreOp::KIND_ADD:
      return Add(op);
    case StoreOp::KIND_COMPARE_AND_SET:
      return CompareAndSet(call, op);
    case StoreOp::KIND_APPEND:
      return Append(op);
    case StoreOp::KIND_CHECK:
      return FlagResult(std::ranges::all_of(
          op.keys(), [&](const auto& key) { return Has(data, op, key); }));
    case StoreOp::KIND_DELETE:
    case StoreOp::KIND_DELETE_PREFIX:
      return Delete(op);
    case StoreOp::KIND_LIST:
    case StoreOp::KIND_COUNT:
      return List(op);
    case StoreOp::KIND_PUSH:
      MUSTER_RETURN_IF_ERROR(
          CheckRoom(Cost(op.keys(0), op.values(0).size()), 0));
      Write(Change::KIND_PUSH, op.keys(0), std::move(*op.mutable_values(0)));
      return absl::Cord();
    case StoreOp::KIND_QUEUE_SIZE: {
      const auto* queue = data.FindQueue(op.keys(0));
      return NumberResult(queue == nullptr ? 0 : std::ssize(*queue));
    }
    case StoreOp::KIND_WATCH:
      return Watch(call, op);
    default:
      Unwatch({call.member, op.watch()});
      return absl::Cord();
  }
}

std::optional<StoreOps::Outcome> StoreOps::AwaitKeys(Store::Wait& wait) {
  // Going round from the key that was missing keeps a wait on many keys linear,
  // and still sees a key that was deleted meanwhile.
  const auto& keys = wait.op.keys();
  for (int checked = 0; checked < keys.size(); ++checked) {
    if (!Has(store_.data, wait.op, keys[wait.next_key])) {
      // Waiters for one event are run until one stays, so they must be alike.
      wait.event = {Counts(wait.op)      ? StoreOp::KIND_ADD
                    : wait.op.or_queue() ? StoreOp::KIND_CHECK
                                         : StoreOp::KIND_SET,
                    keys[wait.next_key]};
      return std::nullopt;
    }
    wait.next_key = (wait.next_key + 1) % keys.size();
  }
  absl::Cord result;
  if (wait.op.kind() == StoreOp::KIND_WAIT) {
    const KeyStore::Entry* entry = wait.op.peek() && keys.size() == 1
                                       ? store_.data.Find(keys[0])
                                       : nullptr;
    if (entry != nullptr && entry->value.size() <= 64 * wire::kKiB) {
      wire::AppendField(result, v1::Result::kValuesFieldNumber, entry->value);
    }
    return result;
  }
  size_t total = 0;
  for (const auto& key : keys) total += store_.data.Find(key)->value.size();
  MUSTER_RETURN_IF_ERROR(
      wire::CheckSize("the total of the values", total, wire::kMaxValue));
  for (const std::string& key : keys) {
    wire::AppendField(result, v1::Result::kValuesFieldNumber,
                      store_.data.Find(key)->value);
  }
  return result;
}

std::optional<StoreOps::Outcome> StoreOps::Pop(Store::Wait& wait) {
  const std::string& name = wait.op.keys(0);
  const auto* queue = store_.data.FindQueue(name);
  if (queue == nullptr && wait.op.at_once()) return absl::Cord();
  if (queue == nullptr) {
    wait.event = {StoreOp::KIND_PUSH, name};
    return std::nullopt;
  }
  absl::Cord result = NumberResult(std::ssize(*queue));
  wire::AppendField(result, v1::Result::kValuesFieldNumber, queue->front());
  Write(Change::KIND_POP, name);
  return result;
}

std::optional<StoreOps::Outcome> StoreOps::NextChanges(Call call,
                                                       Store::Wait& wait) {
  const Call id{call.member, wait.op.watch()};
  const KeyStore::Watch* watch = store_.data.FindWatch(id);
  if (watch == nullptr) return absl::CancelledError("the watch is closed");
  const auto position = static_cast<uint64_t>(wait.op.amount());
  if (position < watch->position) {
    return wire::Invalid("the watch has passed position ", position);
  }
  if (position > watch->position) {
    Change change;
    change.set_kind(Change::KIND_TRIM);
    change.set_owner(id.member);
    change.set_watch(id.number);
    change.set_position(position);
    Make(change);
  }
  if (!watch->changes.empty()) {
    absl::Cord result;
    size_t bytes = 0;
    for (const auto& change : watch->changes) {
      bytes += change->field.size() + KeyStore::kOverhead;
      if (bytes > KeyStore::kMostChangeBytes) break;
      result.Append(change->field);
    }
    return result;
  }
  if (watch->overflowed) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the watch on ", wire::Quote(watch->prefix), " fell more than ",
        wire::FormatBytes(wire::kMaxValue), " behind and has lost changes"));
  }
  wait.event = WatchEvent(id);
  return std::nullopt;
}

StoreOps::Outcome StoreOps::Set(Call call, StoreOp& op) {
  size_t added = 0;
  size_t freed = 0;
  // A key that is given twice frees its old value only once.
  absl::btree_set<std::string_view> seen;
  for (int i = 0; i < op.keys_size(); ++i) {
    added += Cost(op.keys(i), op.values(i).size());
    if (op.keys_size() == 1 || seen.insert(op.keys(i)).second) {
      freed += Cost(op.keys(i), store_.data.Find(op.keys(i)));
    }
  }
  MUSTER_RETURN_IF_ERROR(CheckRoom(added, freed));
  for (int i = 0; i < op.keys_size(); ++i) {
    Write(Change::KIND_PUT, op.keys(i), std::move(*op.mutable_values(i)),
          {op.ephemeral() ? call.member : 0});
  }
  return absl::Cord();
}

StoreOps::Outcome StoreOps::Add(const StoreOp& op) {
  const std::string& key = op.keys(0);
  const KeyStore::Entry* entry = store_.data.Find(key);
  const std::optional<int64_t> before =
      entry == nullptr ? 0 : ToNumber(entry->value);
  if (!before) {
    return wire::Invalid("the value of ", wire::Quote(key),
                         " is not a 64-bit decimal integer");
  }
  int64_t number = 0;
  if (__builtin_add_overflow(*before, op.amount(), &number)) {
    return wire::Invalid("adding ", op.amount(), " to ", wire::Quote(key),
                         " would overflow 64 bits");
  }
  std::string text = absl::StrCat(number);
  MUSTER_RETURN_IF_ERROR(CheckRoom(Cost(key, text.size()), Cost(key, entry)));
  Write(Change::KIND_PUT, key, std::move(text),
        {entry == nullptr ? 0 : entry->owner});
  return NumberResult(number);
}

StoreOps::Outcome StoreOps::CompareAndSet(Call call, StoreOp& op) {
  const KeyStore::Entry* entry = store_.data.Find(op.keys(0));
  const bool matches = op.values_size() == 1
                           ? entry == nullptr
                           : entry != nullptr && entry->value == op.values(1);
  if (!matches) return FlagResult(false, entry);
  MUSTER_RETURN_IF_ERROR(Set(call, op).status());
  return FlagResult(true);
}

StoreOps::Outcome StoreOps::Append(StoreOp& op) {
  const std::string& key = op.keys(0);
  const KeyStore::Entry* entry = store_.data.Find(key);
  const size_t size =
      op.values(0).size() + (entry == nullptr ? 0 : entry->value.size());
  MUSTER_RETURN_IF_ERROR(
      wire::CheckSize("the value with this appended", size, wire::kMaxValue));
  MUSTER_RETURN_IF_ERROR(CheckRoom(Cost(key, size), Cost(key, entry)));
  Write(Change::KIND_APPEND, key, std::move(*op.mutable_values(0)));
  return NumberResult(static_cast<int64_t>(size));
}

StoreOps::Outcome StoreOps::Delete(const StoreOp& op) {
  const KeyStore::Entries& entries = store_.data.entries();
  const int64_t before = std::ssize(entries);
  for (const std::string& key : op.keys()) {
    if (op.kind() == StoreOp::KIND_DELETE) {
      if (entries.contains(key)) Erase(key);
      continue;
    }
    for (auto it = entries.lower_bound(key);
         it != entries.end() && it->first.starts_with(key);
         it = entries.lower_bound(key)) {
      Erase(it->first);
    }
  }
  return NumberResult(before - std::ssize(entries));
}

StoreOps::Outcome StoreOps::List(const StoreOp& op) {
  const KeyStore::Entries& entries = store_.data.entries();
  const std::string& prefix = op.keys(0);
  auto it = op.keys_size() == 2 && op.keys(1) >= prefix
                ? entries.upper_bound(op.keys(1))
                : entries.lower_bound(prefix);
  absl::Cord result;
  int64_t count = 0;
  for (; it != entries.end() && it->first.starts_with(prefix) &&
         (op.amount() <= 0 || count < op.amount());
       ++it, ++count) {
    if (op.kind() == StoreOp::KIND_COUNT) continue;
    wire::AppendField(result, v1::Result::kValuesFieldNumber,
                      absl::Cord(it->first));
    if (result.size() > wire::kMaxValue) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the keys under ", wire::Quote(prefix), " are more than ",
          wire::FormatBytes(wire::kMaxValue), "; list them in pages"));
    }
  }
  return op.kind() == StoreOp::KIND_COUNT ? NumberResult(count) : result;
}

StoreOps::Outcome StoreOps::Watch(Call call, const StoreOp& op) {
  constexpr size_t kMostWatches = 1024;
  if (store_.data.WatchesOf(call.member).size() >= kMostWatches) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this member has ", kMostWatches,
                     " watches on the store, which is the limit"));
  }
  MUSTER_RETURN_IF_ERROR(CheckRoom(Cost(op.keys(0), size_t{0}), 0));
  Write(Change::KIND_WATCH, op.keys(0), "", call);
  return NumberResult(static_cast<int64_t>(call.number));
}

void StoreOps::Erase(const std::string& key) { Write(Change::KIND_ERASE, key); }

void StoreOps::Unwatch(Call watch) {
  if (store_.data.FindWatch(watch) == nullptr) return;
  Write(Change::KIND_UNWATCH, "", "", watch);
  events_.push_back(WatchEvent(watch));
}

absl::Status StoreOps::CheckRoom(size_t added, size_t freed) const {
  if (added <= freed) return absl::OkStatus();
  const Options& options = state_.options;
  const size_t more = added - freed;
  MUSTER_RETURN_IF_ERROR(wire::CheckSize("the job's store with this write",
                                         job_.stored.bytes + more,
                                         options.max_store_bytes));
  if (!job_.saved.owner().empty()) {
    MUSTER_RETURN_IF_ERROR(wire::CheckSize(
        "what the job's owner stores under its quota, with this write,",
        job_.account->stored.bytes + more, options.quota.store_bytes));
  }
  return wire::CheckSize("the total of all jobs' stores with this write",
                         state_.stored.bytes + more,
                         options.max_total_store_bytes);
}

void StoreOps::Write(Change::Kind kind, const std::string& key,
                     std::string value, Call owner) {
  Change change;
  change.set_kind(kind);
  change.set_key(key);
  change.set_value(absl::Cord(std::move(value)));
  change.set_owner(owner.member);
  change.set_watch(owner.number);
  Make(change);
}

void StoreOps::Make(const Change& change) {
  const std::vector<Call> watches = ChangeStore(state_, job_, store_, change);
  if (store_.waits.empty()) return;
  for (const Call watch : watches) events_.push_back(WatchEvent(watch));
  if (change.kind() == Change::KIND_PUSH) {
    for (const auto kind : {StoreOp::KIND_PUSH, StoreOp::KIND_CHECK}) {
      events_.emplace_back(kind, change.key());
    }
  } else if (change.kind() == Change::KIND_PUT ||
             change.kind() == Change::KIND_APPEND) {
    for (const auto kind :
         {StoreOp::KIND_SET, StoreOp::KIND_CHECK, StoreOp::KIND_ADD}) {
      events_.emplace_back(kind, change.key());
    }
  }
}

}  // namespace muster::core
