#include "muster/store.h"

#include "python/bindings/future.h"

namespace muster::python {
namespace {

using Self = const Store&;
using Keys = const std::vector<Data>&;
using Maybe = std::optional<std::string>;

Lifetime LifetimeOf(bool ephemeral) {
  return ephemeral ? Lifetime::kEphemeral : Lifetime::kLasting;
}

std::optional<nb::bytes> MaybeBytes(const Maybe& value) {
  return value ? std::optional(ToBytes(*value)) : std::nullopt;
}

void BindSets(nb::class_<Store>& store) {
  const auto ephemeral = "ephemeral"_a = false;
  DefineCall(
      store, "set",
      +[](Self self, Data key, Data value, bool brief) {
        return self.SetAsync(key, value, LifetimeOf(brief));
      },
      kAsItIs, R"(Sets a key.

Args:
    key: Up to 8 KiB.
    value: Up to 64 MiB. A str is stored as UTF-8.
    ephemeral: Whether the key is deleted when this worker leaves or dies.
)",
      "key"_a, "value"_a, nb::kw_only(), ephemeral);
  DefineCall(
      store, "multi_set",
      +[](Self self, const std::vector<std::pair<Data, Data>>& entries,
          bool brief) {
        return self.MultiSetAsync({entries.begin(), entries.end()},
                                  LifetimeOf(brief));
      },
      kAsItIs, "Sets each key of a list of (key, value), all at one moment.",
      "entries"_a, nb::kw_only(), ephemeral);
}

void BindReads(nb::class_<Store>& store) {
  DefineCall(
      store, "get",
      +[](Self self, Data key, Timeout timeout) {
        return self.GetAsync(key, timeout);
      },
      ToBytes, R"(Waits until the key exists, and returns its value.

Raises:
    DeadlineExceeded: It did not come within `timeout` seconds.

Example:
    >>> store.set(f"of {rank}", f"hello from {rank}")
    >>> store.get(f"of {1 - rank}")
    b'hello from 1'  # Rank 0
    b'hello from 0'  # Rank 1
)",
      "key"_a, TimeoutArg());
  DefineCall(
      store, "multi_get",
      +[](Self self, Keys keys, Timeout timeout) {
        return self.MultiGetAsync(Each(ToString)(keys), timeout);
      },
      Each(ToBytes),
      R"(Waits until all the keys exist at once, and returns their values.

Example:
    >>> store.multi_set([(f"a{rank}", "x"), (f"b{rank}", "y")])
    >>> store.multi_get(["a0", "b1"])
    [b'x', b'y']  # Rank 0
    [b'x', b'y']  # Rank 1
)",
      "keys"_a, TimeoutArg());
  DefineCall(
      store, "wait",
      +[](Self self, Keys keys, Timeout timeout) {
        return self.WaitAsync(Each(ToString)(keys), timeout);
      },
      kAsItIs, "Waits until all the keys exist at once.", "keys"_a,
      TimeoutArg());
  DefineCall(
      store, "try_get",
      +[](Self self, Data key) { return self.TryGetAsync(key); }, MaybeBytes,
      "Returns the key's value, or None, without waiting for it.", "key"_a);
  DefineCall(
      store, "check",
      +[](Self self, Keys keys) {
        return self.CheckAsync(Each(ToString)(keys));
      },
      kAsItIs, "Returns whether all the keys exist.", "keys"_a);
}

void BindUpdates(nb::class_<Store>& store) {
  const auto ephemeral = "ephemeral"_a = false;
  DefineCall(
      store, "add",
      +[](Self self, Data key, int64_t amount) {
        return self.AddAsync(key, amount);
      },
      kAsItIs,
      R"(Adds to a decimal value, which is 0 if absent, and returns the sum.

Example:
    >>> _ = store.add("n", rank + 1); world.barrier()
    >>> store.add("n", 0)
    3  # Rank 0
    3  # Rank 1
)",
      "key"_a, "amount"_a);
  DefineCall(
      store, "append",
      +[](Self self, Data key, Data value) {
        return self.AppendAsync(key, value);
      },
      kAsItIs, "Appends to a value, and returns its new length.", "key"_a,
      "value"_a);
  DefineCall(
      store, "compare_and_set",
      +[](Self self, Data key, std::optional<Data> expected, Data desired,
          bool brief) {
        return self.CompareAndSetAsync(key, expected, desired,
                                       LifetimeOf(brief));
      },
      [](const Exchanged& outcome) {
        return std::pair(outcome.success, MaybeBytes(outcome.current));
      },
      R"(Sets `desired` if the value is `expected`, where None expects no key.

Returns:
    Whether it did and, if not, what is there instead.

Example:
    >>> if rank == 1: store.wait(["leader"])
    >>> store.compare_and_set("leader", None, str(rank))
    (True, None)  # Rank 0
    (False, b'0')  # Rank 1
)",
      "key"_a, "expected"_a.none(), "desired"_a, nb::kw_only(), ephemeral);
  DefineCall(
      store, "delete",
      +[](Self self, Data key) { return self.DeleteAsync(key); }, kAsItIs,
      "Deletes a key, and returns whether it existed.", "key"_a);
  DefineCall(
      store, "delete_prefix",
      +[](Self self, Data prefix) { return self.DeletePrefixAsync(prefix); },
      kAsItIs,
      "Deletes the keys that start with `prefix`, and returns how many did.",
      "prefix"_a);
}

void BindListings(nb::class_<Store>& store) {
  DefineCall(
      store, "count",
      +[](Self self, Data prefix) { return self.CountAsync(prefix); }, kAsItIs,
      "Returns how many keys start with `prefix`.", "prefix"_a = "");
  DefineCall(
      store, "keys",
      +[](Self self, Data prefix, std::optional<Data> after, int64_t limit) {
        return self.ListAsync(prefix,
                              {after ? Maybe(*after) : std::nullopt, limit});
      },
      Each(ToText), R"(Lists the keys that start with `prefix`, in byte order.

Args:
    prefix: Empty for all keys.
    after: Only keys after this one, such as the last of the previous page.
    limit: The most to return, or 0 for all.

Example:
    >>> store.set(f"done/{rank}", ""); world.barrier()
    >>> store.keys("done/")
    ['done/0', 'done/1']  # Rank 0
    ['done/0', 'done/1']  # Rank 1
)",
      "prefix"_a = "", nb::kw_only(), "after"_a = nb::none(), "limit"_a = 0);
}

void BindQueues(nb::class_<Store>& store) {
  DefineCall(
      store, "push",
      +[](Self self, Data queue, Data item) {
        return self.PushAsync(queue, item);
      },
      kAsItIs, "Adds an item to a queue. Queues are named apart from keys.",
      "queue"_a, "item"_a);
  DefineCall(
      store, "pop",
      +[](Self self, Data queue, Timeout timeout) {
        return self.PopAsync(queue, timeout);
      },
      ToBytes, R"(Waits for a queue's oldest item, and takes it.

Example:
    >>> store.push(f"for {1 - rank}", f"task from {rank}")
    >>> store.pop(f"for {rank}")
    b'task from 1'  # Rank 0
    b'task from 0'  # Rank 1
)",
      "queue"_a, TimeoutArg());
  DefineCall(
      store, "queue_size",
      +[](Self self, Data queue) { return self.QueueSizeAsync(queue); },
      kAsItIs, "Returns how many items a queue has.", "queue"_a);
}

}  // namespace

void BindStore(nb::module_& module) {
  nb::class_<Watcher> watcher(module, "Watcher",
                              "Every change under a prefix since "
                              "`Store.watch`, in order, for one thread.");
  DefineCall(
      watcher, "next",
      +[](const Watcher& self, Timeout timeout) {
        return self.NextAsync(timeout);
      },
      Each([](const Change& change) {
        return std::pair(ToText(change.key), MaybeBytes(change.value));
      }),
      "Waits for changes, and returns each as (key, value), with None for a "
      "deletion.",
      TimeoutArg());

  nb::class_<Store> store(
      module, "Store",
      R"(A map from keys to bytes that the members of a job share.

Each call is atomic and takes effect once, whatever happens to the connection.
Any thread may use it. A `timeout` is in seconds; None is the `call_timeout` of
`join`.
)");
  store.def(
      "with_prefix",
      [](Self self, Data prefix) { return self.WithPrefix(prefix); },
      "prefix"_a,
      "Returns a view in which every key and queue has `prefix` in front.");
  store.def(
      "with_timeout", &Store::WithTimeout, "timeout"_a,
      "Returns a view whose calls have this timeout unless given another.");
  BindSets(store);
  BindReads(store);
  BindUpdates(store);
  BindListings(store);
  BindQueues(store);
  DefineCall(
      store, "watch",
      +[](Self self, Data prefix) { return self.WatchAsync(prefix); }, kAsItIs,
      R"(Starts to record the changes to keys under `prefix`.

Example:
    >>> watcher = store.watch(f"to {rank}/"); world.barrier()
    >>> store.set(f"to {1 - rank}/rate", "0.1")
    >>> watcher.next()
    [('to 0/rate', b'0.1')]  # Rank 0
    [('to 1/rate', b'0.1')]  # Rank 1
)",
      "prefix"_a);
}

}  // namespace muster::python
