#ifndef MUSTER_STORE_H_
#define MUSTER_STORE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/future.h"

namespace muster {

namespace internal {
class Member;
class GroupState;
class WatchState;
}  // namespace internal

// An ephemeral key is deleted when the worker that set it leaves or dies.
enum class Lifetime : bool { kLasting, kEphemeral };

struct Exchanged {
  bool success = false;
  // After a failure, what is there instead. Empty if the key is absent.
  std::optional<std::string> current;
};

struct Change {
  std::string key;
  // Empty if the key was deleted.
  std::optional<std::string> value;
  bool operator==(const Change&) const = default;
};

// One page of a listing.
struct Page {
  // Only keys after this one, which is usually the last of the previous page.
  std::optional<std::string> after;
  // 0 for no limit.
  int64_t limit = 0;
};

// Every change to the keys under a prefix since Store::Watch, in order. Use it
// from one thread at a time, with one Next outstanding. The watch ends when its
// last copy is destroyed.
class Watcher {
 public:
  // Waits for changes, and returns all that are new. ResourceExhausted, after
  // those that were kept, if the watcher fell more than 64 MiB behind.
  absl::StatusOr<std::vector<Change>> Next(Timeout timeout = {}) const {
    return NextAsync(timeout).Get();
  }
  Future<absl::StatusOr<std::vector<Change>>> NextAsync(
      Timeout timeout = {}) const;

 private:
  friend class Store;
  explicit Watcher(std::shared_ptr<internal::WatchState> state)
      : state_(std::move(state)) {}
  std::shared_ptr<internal::WatchState> state_;
};

// A linearizable map from bytes to bytes, shared by the members of a job.
//
// A Store is a cheap, thread-safe handle; once its worker is gone, its calls
// fail. Each call is atomic and takes effect once, whatever happens to the
// connection. The calls of one thread begin in the order in which it made them.
// Each blocks for a round trip, or longer where it "waits"; its Async form does
// not block. errors.h lists the errors.
class Store {
 public:
  using Entries = std::vector<std::pair<std::string, std::string>>;
  using Keys = std::vector<std::string>;
  using Values = std::vector<std::string>;
  template <typename T>
  using Async = Future<absl::StatusOr<T>>;

  // A view in which every key and queue name has `prefix` in front.
  Store WithPrefix(std::string_view prefix) const;
  // A view whose calls have this deadline unless they are given another.
  Store WithTimeout(absl::Duration timeout) const;

  absl::Status Set(std::string_view key, std::string_view value,
                   Lifetime lifetime = Lifetime::kLasting) const {
    return SetAsync(key, value, lifetime).Get();
  }
  absl::Status MultiSet(const Entries& entries,
                        Lifetime lifetime = Lifetime::kLasting) const {
    return MultiSetAsync(entries, lifetime).Get();
  }

  // Each waits until all its keys exist at once.
  absl::StatusOr<std::string> Get(std::string_view key,
                                  Timeout timeout = {}) const {
    return GetAsync(key, timeout).Get();
  }
  absl::StatusOr<Values> MultiGet(const Keys& keys,
                                  Timeout timeout = {}) const {
    return MultiGetAsync(keys, timeout).Get();
  }
  absl::Status Wait(const Keys& keys, Timeout timeout = {}) const {
    return WaitAsync(keys, timeout).Get();
  }

  absl::StatusOr<std::optional<std::string>> TryGet(
      std::string_view key) const {
    return TryGetAsync(key).Get();
  }
  // Whether all the keys exist.
  absl::StatusOr<bool> Check(const Keys& keys) const {
    return CheckAsync(keys).Get();
  }

  // Adds to a decimal value, which is 0 if absent, and returns the sum.
  // InvalidArgument if the value is no number or the sum overflows.
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) const {
    return AddAsync(key, amount).Get();
  }
  // Returns the new length.
  absl::StatusOr<int64_t> Append(std::string_view key,
                                 std::string_view value) const {
    return AppendAsync(key, value).Get();
  }
  // Sets `desired` if the value is `expected`; std::nullopt expects no key.
  absl::StatusOr<Exchanged> CompareAndSet(
      std::string_view key, std::optional<std::string_view> expected,
      std::string_view desired, Lifetime lifetime = Lifetime::kLasting) const {
    return CompareAndSetAsync(key, expected, desired, lifetime).Get();
  }

  // Whether the key existed, and how many did.
  absl::StatusOr<bool> Delete(std::string_view key) const {
    return DeleteAsync(key).Get();
  }
  absl::StatusOr<int64_t> DeletePrefix(std::string_view prefix) const {
    return DeletePrefixAsync(prefix).Get();
  }

  // The keys that start with `prefix`, in byte order.
  absl::StatusOr<Keys> List(std::string_view prefix = "",
                            const Page& page = {}) const {
    return ListAsync(prefix, page).Get();
  }
  absl::StatusOr<int64_t> Count(std::string_view prefix = "") const {
    return CountAsync(prefix).Get();
  }

  // Queues are first in, first out, and named apart from keys. Pop waits for an
  // item, and the longest waiter gets the next.
  absl::Status Push(std::string_view queue, std::string_view item) const {
    return PushAsync(queue, item).Get();
  }
  absl::StatusOr<std::string> Pop(std::string_view queue,
                                  Timeout timeout = {}) const {
    return PopAsync(queue, timeout).Get();
  }
  absl::StatusOr<int64_t> QueueSize(std::string_view queue) const {
    return QueueSizeAsync(queue).Get();
  }

  absl::StatusOr<Watcher> Watch(std::string_view prefix) const {
    return WatchAsync(prefix).Get();
  }

  Future<absl::Status> SetAsync(std::string_view key, std::string_view value,
                                Lifetime lifetime = Lifetime::kLasting) const;
  Future<absl::Status> MultiSetAsync(
      const Entries& entries, Lifetime lifetime = Lifetime::kLasting) const;
  Async<std::string> GetAsync(std::string_view key, Timeout timeout = {}) const;
  Async<Values> MultiGetAsync(const Keys& keys, Timeout timeout = {}) const;
  Future<absl::Status> WaitAsync(const Keys& keys, Timeout timeout = {}) const;
  Async<std::optional<std::string>> TryGetAsync(std::string_view key) const;
  Async<bool> CheckAsync(const Keys& keys) const;
  Async<int64_t> AddAsync(std::string_view key, int64_t amount) const;
  Async<int64_t> AppendAsync(std::string_view key,
                             std::string_view value) const;
  Async<Exchanged> CompareAndSetAsync(
      std::string_view key, std::optional<std::string_view> expected,
      std::string_view desired, Lifetime lifetime = Lifetime::kLasting) const;
  Async<bool> DeleteAsync(std::string_view key) const;
  Async<int64_t> DeletePrefixAsync(std::string_view prefix) const;
  Async<Keys> ListAsync(std::string_view prefix = "",
                        const Page& page = {}) const;
  Async<int64_t> CountAsync(std::string_view prefix = "") const;
  Future<absl::Status> PushAsync(std::string_view queue,
                                 std::string_view item) const;
  Async<std::string> PopAsync(std::string_view queue,
                              Timeout timeout = {}) const;
  Async<int64_t> QueueSizeAsync(std::string_view queue) const;
  Async<Watcher> WatchAsync(std::string_view prefix) const;

 private:
  friend class Group;
  friend class Worker;
  friend class internal::WatchState;
  class Op;

  Store(std::shared_ptr<internal::Member> member,
        std::shared_ptr<internal::GroupState> group)
      : member_(std::move(member)), group_(std::move(group)) {}

  std::shared_ptr<internal::Member> member_;
  std::shared_ptr<internal::GroupState> group_;  // Null for the job's store.
  std::string prefix_;
  Timeout timeout_;
};

}  // namespace muster

#endif  // MUSTER_STORE_H_
