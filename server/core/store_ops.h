#ifndef MUSTER_SERVER_CORE_STORE_OPS_H_
#define MUSTER_SERVER_CORE_STORE_OPS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/core/state.h"

namespace muster::core {

// Runs operations on one store, and collects the events that they cause. It
// must not outlive its arguments.
class StoreOps {
 public:
  StoreOps(State& state, Job& job, Store& store)
      : state_(state), job_(job), store_(store) {}

  // Runs `wait.op`, which has passed wire::CheckStoreOp, and returns the
  // encoded result. If it cannot go on yet, sets `wait.event` and returns
  // nothing. An error means that nothing changed.
  std::optional<absl::StatusOr<absl::Cord>> Run(Call call, Store::Wait& wait);

  void Erase(const std::string& key);
  void Unwatch(Call watch);

  // What has happened that a request may be waiting for.
  std::vector<Store::Event>& events() { return events_; }

 private:
  using Change = KeyStore::Change;
  using Outcome = absl::StatusOr<absl::Cord>;

  std::optional<Outcome> AwaitKeys(Store::Wait& wait);
  std::optional<Outcome> Pop(Store::Wait& wait);
  std::optional<Outcome> NextChanges(Call call, Store::Wait& wait);
  Outcome RunAtOnce(Call call, v1::StoreOp& op);
  Outcome Set(Call call, v1::StoreOp& op);
  Outcome Add(const v1::StoreOp& op);
  Outcome CompareAndSet(Call call, v1::StoreOp& op);
  Outcome Append(v1::StoreOp& op);
  Outcome Delete(const v1::StoreOp& op);
  Outcome List(const v1::StoreOp& op);
  Outcome Watch(Call call, const v1::StoreOp& op);

  absl::Status CheckRoom(size_t added, size_t freed) const;
  void Write(Change::Kind kind, const std::string& key, std::string value = "",
             Call owner = {});
  void Make(const Change& change);

  State& state_;
  Job& job_;
  Store& store_;
  std::vector<Store::Event> events_;
};

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_STORE_OPS_H_
