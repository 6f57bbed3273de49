#include "muster/store.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "client/group_state.h"

namespace muster {

using absl::StatusOr;
using internal::TakeNothing;
using internal::TakeValue;
using v1::StoreOp;

// Builds one request.
class Store::Op {
 public:
  Op(const Store& store, StoreOp::Kind kind) : store_(store) {
    op().set_kind(kind);
    op().set_group(store.group_ ? store.group_->id() : wire::kJobScope);
  }

  StoreOp& op() { return *request_.mutable_store(); }

  Op& Key(std::string_view key) {
    op().add_keys(absl::StrCat(store_.prefix_, key));
    return *this;
  }
  Op& Keys(const Store::Keys& keys) {
    for (const std::string& key : keys) Key(key);
    return *this;
  }
  Op& Value(std::string_view value) {
    op().add_values(value);
    return *this;
  }
  Op& Amount(int64_t amount) {
    op().set_amount(amount);
    return *this;
  }
  Op& For(Lifetime lifetime) {
    op().set_ephemeral(lifetime == Lifetime::kEphemeral);
    return *this;
  }

  template <typename R, typename Decode>
  Future<R> Send(Decode decode, Timeout timeout = {}) {
    absl::Status refusal = wire::CheckStoreOp(op());
    if (!timeout) timeout = store_.timeout_;
    if (store_.group_) {
      return store_.group_->Send<R>(std::move(request_), timeout,
                                    std::move(refusal), std::move(decode));
    }
    return internal::StartCall<R>(store_.member_, std::move(request_), timeout,
                                  std::move(refusal), std::move(decode));
  }

  Async<int64_t> SendForNumber() {
    return Send<StatusOr<int64_t>>(
        [](const v1::Result& result) { return result.number(); });
  }

 private:
  const Store& store_;
  v1::Request request_;
};

class internal::WatchState : public std::enable_shared_from_this<WatchState> {
 public:
  WatchState(Store store, uint64_t id) : store_(std::move(store)), id_(id) {}

  ~WatchState() {
    Store::Op op(store_, StoreOp::KIND_UNWATCH);
    op.op().set_watch(id_);
    op.Send<absl::Status>(TakeNothing);
  }

  Store::Async<std::vector<Change>> Next(Timeout timeout) {
    Store::Op op(store_, StoreOp::KIND_NEXT_CHANGES);
    op.op().set_watch(id_);
    const int64_t from = position_;
    return op.Amount(from).Send<StatusOr<std::vector<Change>>>(
        [self = shared_from_this(), from](v1::Result& result) {
          std::vector<Change> changes;
          for (v1::Change& each : *result.mutable_changes()) {
            Change& change = changes.emplace_back(
                each.key().substr(self->store_.prefix_.size()));
            if (!each.deleted()) {
              change.value = std::move(*each.mutable_value());
            }
          }
          self->position_ = from + result.changes_size();
          return changes;
        },
        timeout);
  }

 private:
  const Store store_;
  const uint64_t id_;
  std::atomic<int64_t> position_ = 0;
};

Future<StatusOr<std::vector<Change>>> Watcher::NextAsync(
    Timeout timeout) const {
  return state_->Next(timeout);
}

Store Store::WithPrefix(std::string_view prefix) const {
  Store view = *this;
  view.prefix_ += prefix;
  return view;
}

Store Store::WithTimeout(absl::Duration timeout) const {
  Store view = *this;
  view.timeout_ = timeout;
  return view;
}

Future<absl::Status> Store::SetAsync(std::string_view key,
                                     std::string_view value,
                                     Lifetime lifetime) const {
  return Op(*this, StoreOp::KIND_SET)
      .Key(key)
      .Value(value)
      .For(lifetime)
      .Send<absl::Status>(TakeNothing);
}

Future<absl::Status> Store::MultiSetAsync(const Entries& entries,
                                          Lifetime lifetime) const {
  Op op(*this, StoreOp::KIND_SET);
  for (const auto& [key, value] : entries) op.Key(key).Value(value);
  return op.For(lifetime).Send<absl::Status>(TakeNothing);
}

Store::Async<std::string> Store::GetAsync(std::string_view key,
                                          Timeout timeout) const {
  return Op(*this, StoreOp::KIND_GET)
      .Key(key)
      .Send<StatusOr<std::string>>(TakeValue, timeout);
}

Store::Async<Store::Values> Store::MultiGetAsync(const Keys& keys,
                                                 Timeout timeout) const {
  return Op(*this, StoreOp::KIND_GET)
      .Keys(keys)
      .Send<StatusOr<Values>>(internal::TakeValues, timeout);
}

Future<absl::Status> Store::WaitAsync(const Keys& keys, Timeout timeout) const {
  return Op(*this, StoreOp::KIND_WAIT)
      .Keys(keys)
      .Send<absl::Status>(TakeNothing, timeout);
}

Store::Async<std::optional<std::string>> Store::TryGetAsync(
    std::string_view key) const {
  return Op(*this, StoreOp::KIND_TRY_GET)
      .Key(key)
      .Send<StatusOr<std::optional<std::string>>>([](v1::Result& result) {
        return result.flag() ? std::optional(TakeValue(result)) : std::nullopt;
      });
}

Store::Async<bool> Store::CheckAsync(const Keys& keys) const {
  return Op(*this, StoreOp::KIND_CHECK)
      .Keys(keys)
      .Send<StatusOr<bool>>([](const v1::Result& r) { return r.flag(); });
}

Store::Async<int64_t> Store::AddAsync(std::string_view key,
                                      int64_t amount) const {
  return Op(*this, StoreOp::KIND_ADD).Key(key).Amount(amount).SendForNumber();
}

Store::Async<int64_t> Store::AppendAsync(std::string_view key,
                                         std::string_view value) const {
  return Op(*this, StoreOp::KIND_APPEND).Key(key).Value(value).SendForNumber();
}

Store::Async<Exchanged> Store::CompareAndSetAsync(
    std::string_view key, std::optional<std::string_view> expected,
    std::string_view desired, Lifetime lifetime) const {
  Op op(*this, StoreOp::KIND_COMPARE_AND_SET);
  op.Key(key).Value(desired).For(lifetime);
  if (expected) op.Value(*expected);
  return op.Send<StatusOr<Exchanged>>([](v1::Result& result) {
    Exchanged exchanged{.success = result.flag()};
    if (!result.values().empty()) exchanged.current = TakeValue(result);
    return exchanged;
  });
}

Store::Async<bool> Store::DeleteAsync(std::string_view key) const {
  return Op(*this, StoreOp::KIND_DELETE)
      .Key(key)
      .Send<StatusOr<bool>>([](const v1::Result& r) { return r.number() > 0; });
}

Store::Async<int64_t> Store::DeletePrefixAsync(std::string_view prefix) const {
  return Op(*this, StoreOp::KIND_DELETE_PREFIX).Key(prefix).SendForNumber();
}

Store::Async<Store::Keys> Store::ListAsync(std::string_view prefix,
                                           const Page& page) const {
  Op op(*this, StoreOp::KIND_LIST);
  op.Key(prefix).Amount(page.limit);
  if (page.after) op.Key(*page.after);
  return op.Send<StatusOr<Keys>>([hidden = prefix_.size()](v1::Result& result) {
    Keys keys = internal::TakeValues(result);
    for (std::string& key : keys) key.erase(0, hidden);
    return keys;
  });
}

Store::Async<int64_t> Store::CountAsync(std::string_view prefix) const {
  return Op(*this, StoreOp::KIND_COUNT).Key(prefix).SendForNumber();
}

Future<absl::Status> Store::PushAsync(std::string_view queue,
                                      std::string_view item) const {
  return Op(*this, StoreOp::KIND_PUSH)
      .Key(queue)
      .Value(item)
      .Send<absl::Status>(TakeNothing);
}

Store::Async<std::string> Store::PopAsync(std::string_view queue,
                                          Timeout timeout) const {
  return Op(*this, StoreOp::KIND_POP)
      .Key(queue)
      .Send<StatusOr<std::string>>(TakeValue, timeout);
}

Store::Async<int64_t> Store::QueueSizeAsync(std::string_view queue) const {
  return Op(*this, StoreOp::KIND_QUEUE_SIZE).Key(queue).SendForNumber();
}

Store::Async<Watcher> Store::WatchAsync(std::string_view prefix) const {
  return Op(*this, StoreOp::KIND_WATCH)
      .Key(prefix)
      .Send<StatusOr<Watcher>>([store = *this](const v1::Result& result) {
        return Watcher(
            std::make_shared<internal::WatchState>(store, result.number()));
      });
}

}  // namespace muster
