#ifndef MUSTER_GROUP_H_
#define MUSTER_GROUP_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/errors.h"
#include "muster/future.h"
#include "muster/store.h"

namespace muster {

struct MemberInfo {
  int world_rank = 0;
  std::string host;
  int pid = 0;
  int local_rank = 0;
  int host_rank = 0;
};

// An ordered set of the members of one generation.
//
// The collective methods are rounds: all members must make the same calls in
// the same order. A round returns when all have entered it, and succeeds for
// all or fails for all, late arrivals included. The first deadline to pass
// decides it. A timeout or a disagreement fails only that round.
//
// A Group is a cheap, thread-safe handle, though threads that share one must
// agree on the order of their rounds. Async forms do not block. When a member
// destroys its last handle to a subgroup, rounds that need it fail at once.
// errors.h lists the errors.
class Group {
 public:
  using Parts = std::vector<std::string>;
  template <typename T>
  using Async = Future<absl::StatusOr<T>>;

  explicit Group(std::shared_ptr<internal::GroupState> state)
      : state_(std::move(state)) {}

  int rank() const;
  int size() const;
  uint64_t generation() const;

  // The group's own store, which starts empty and goes with the group.
  Store store() const;

  // A view whose rounds carry `label`. Ranks with different labels disagree,
  // and errors and `muster status` show it.
  Group WithLabel(std::string_view label) const;

  // Collective.
  absl::Status Barrier(Timeout timeout = {}) const {
    return BarrierAsync(timeout).Get();
  }
  // Collective. Returns the root's value; that of the others is ignored.
  absl::StatusOr<std::string> Broadcast(std::string_view value, int root,
                                        Timeout timeout = {}) const {
    return BroadcastAsync(value, root, timeout).Get();
  }
  // Collective. Returns the values by rank at the root, and none elsewhere.
  absl::StatusOr<Parts> Gather(std::string_view value, int root,
                               Timeout timeout = {}) const {
    return GatherAsync(value, root, timeout).Get();
  }
  // Collective. Returns the values by rank.
  absl::StatusOr<Parts> AllGather(std::string_view value,
                                  Timeout timeout = {}) const {
    return AllGatherAsync(value, timeout).Get();
  }
  // Collective. Returns the values end to end, by rank. In a large group that
  // costs far less than a string for each.
  absl::StatusOr<std::string> Concatenate(std::string_view value,
                                          Timeout timeout = {}) const {
    return ConcatenateAsync(value, timeout).Get();
  }
  // Collective. Returns the root's values[rank()]; others' values are ignored.
  absl::StatusOr<std::string> Scatter(const Parts& values, int root,
                                      Timeout timeout = {}) const {
    return ScatterAsync(values, root, timeout).Get();
  }

  // Collective. Members of one color form a group, ordered by key and then by
  // rank. A negative color joins none.
  absl::StatusOr<std::optional<Group>> Split(int color, int key = 0,
                                             Timeout timeout = {}) const {
    return SplitAsync(color, key, timeout).Get();
  }
  // Collective among `ranks` only, which become ranks 0, 1, ... in that order.
  absl::StatusOr<Group> Subgroup(const std::vector<int>& ranks,
                                 Timeout timeout = {}) const {
    return SubgroupAsync(ranks, timeout).Get();
  }

  // Not collective. Fetches the members, by rank.
  absl::StatusOr<std::vector<MemberInfo>> Members(Timeout timeout = {}) const {
    return MembersAsync(timeout).Get();
  }

  // OK until the group or its generation fails, and then the first cause. Does
  // not block.
  absl::Status status() const;

  // Runs `callback` once with that cause, on the worker's callback thread, if
  // it fails while the group has a handle. A planned end is no failure.
  void OnFailure(std::function<void(const absl::Status&)> callback) const;

  Future<absl::Status> BarrierAsync(Timeout timeout = {}) const;
  Async<std::string> BroadcastAsync(std::string_view value, int root,
                                    Timeout timeout = {}) const;
  Async<Parts> GatherAsync(std::string_view value, int root,
                           Timeout timeout = {}) const;
  Async<Parts> AllGatherAsync(std::string_view value,
                              Timeout timeout = {}) const;
  Async<std::string> ConcatenateAsync(std::string_view value,
                                      Timeout timeout = {}) const;
  Async<std::string> ScatterAsync(const Parts& values, int root,
                                  Timeout timeout = {}) const;
  Async<std::optional<Group>> SplitAsync(int color, int key = 0,
                                         Timeout timeout = {}) const;
  Async<Group> SubgroupAsync(const std::vector<int>& ranks,
                             Timeout timeout = {}) const;
  Async<std::vector<MemberInfo>> MembersAsync(Timeout timeout = {}) const;

  // For muster's own use.
  internal::GroupState& state() const { return *state_; }

 private:
  std::shared_ptr<internal::GroupState> state_;
  std::string label_;
};

}  // namespace muster

#endif  // MUSTER_GROUP_H_
