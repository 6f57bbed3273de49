#include "muster/group.h"

#include "client/group_state.h"

namespace muster {
namespace {

using internal::TakeValue;
using internal::TakeValues;
using v1::Arrive;

Arrive NewArrival(Arrive::Kind kind, const std::string& label, int root = 0) {
  Arrive arrive;
  arrive.set_kind(kind);
  arrive.set_label(label);
  arrive.set_root(root);
  return arrive;
}

// The group is made as soon as the result comes, so that it is released even if
// nobody takes it.
Group Adopt(const internal::GroupState& parent, const v1::Result& result) {
  return Group(parent.member()->AddGroup(parent.generation(), result.group()));
}

}  // namespace

int Group::rank() const { return state_->rank(); }
int Group::size() const { return state_->size(); }
uint64_t Group::generation() const { return state_->generation(); }
Store Group::store() const { return {state_->member(), state_}; }
absl::Status Group::status() const { return state_->status(); }

Group Group::WithLabel(std::string_view label) const {
  Group view = *this;
  view.label_ = label;
  return view;
}

void Group::OnFailure(std::function<void(const absl::Status&)> callback) const {
  state_->OnFailure(std::move(callback));
}

Future<absl::Status> Group::BarrierAsync(Timeout timeout) const {
  return state_->Arrive<absl::Status>(NewArrival(Arrive::KIND_BARRIER, label_),
                                      timeout, internal::TakeNothing);
}

Group::Async<std::string> Group::BroadcastAsync(std::string_view value,
                                                int root,
                                                Timeout timeout) const {
  Arrive arrive = NewArrival(Arrive::KIND_BROADCAST, label_, root);
  if (rank() == root) arrive.add_values(value);
  return state_->Arrive<absl::StatusOr<std::string>>(std::move(arrive), timeout,
                                                     TakeValue);
}

Group::Async<Group::Parts> Group::GatherAsync(std::string_view value, int root,
                                              Timeout timeout) const {
  Arrive arrive = NewArrival(Arrive::KIND_GATHER, label_, root);
  arrive.add_values(value);
  return state_->Arrive<absl::StatusOr<Parts>>(std::move(arrive), timeout,
                                               TakeValues);
}

Group::Async<Group::Parts> Group::AllGatherAsync(std::string_view value,
                                                 Timeout timeout) const {
  Arrive arrive = NewArrival(Arrive::KIND_ALL_GATHER, label_);
  arrive.add_values(value);
  return state_->Arrive<absl::StatusOr<Parts>>(std::move(arrive), timeout,
                                               TakeValues);
}

Group::Async<std::string> Group::ConcatenateAsync(std::string_view value,
                                                  Timeout timeout) const {
  Arrive arrive = NewArrival(Arrive::KIND_CONCATENATE, label_);
  arrive.add_values(value);
  return state_->Arrive<absl::StatusOr<std::string>>(std::move(arrive), timeout,
                                                     TakeValue);
}

Group::Async<std::string> Group::ScatterAsync(const Parts& values, int root,
                                              Timeout timeout) const {
  Arrive arrive = NewArrival(Arrive::KIND_SCATTER, label_, root);
  if (rank() == root) {
    arrive.mutable_values()->Add(values.begin(), values.end());
  }
  return state_->Arrive<absl::StatusOr<std::string>>(std::move(arrive), timeout,
                                                     TakeValue);
}

Group::Async<std::optional<Group>> Group::SplitAsync(int color, int key,
                                                     Timeout timeout) const {
  Arrive arrive = NewArrival(Arrive::KIND_SPLIT, label_);
  arrive.set_color(color);
  arrive.set_key(key);
  return state_->Arrive<absl::StatusOr<std::optional<Group>>>(
      std::move(arrive), timeout,
      [parent = state_](v1::Result& result) -> std::optional<Group> {
        if (!result.has_group()) return std::nullopt;
        return Adopt(*parent, result);
      });
}

Group::Async<Group> Group::SubgroupAsync(const std::vector<int>& ranks,
                                         Timeout timeout) const {
  const auto decode = [parent = state_](v1::Result& result) {
    return Adopt(*parent, result);
  };
  if (ranks.empty()) {
    return state_->Send<absl::StatusOr<Group>>(
        {}, timeout, wire::Invalid("a subgroup needs ranks"), decode);
  }
  Arrive arrive = NewArrival(Arrive::KIND_SUBGROUP, label_);
  arrive.mutable_ranks()->Add(ranks.begin(), ranks.end());
  return state_->Arrive<absl::StatusOr<Group>>(std::move(arrive), timeout,
                                               decode);
}

Group::Async<std::vector<MemberInfo>> Group::MembersAsync(
    Timeout timeout) const {
  v1::Request request;
  request.mutable_list_members()->set_group(state_->id());
  return state_->Send<absl::StatusOr<std::vector<MemberInfo>>>(
      std::move(request), timeout, absl::OkStatus(), [](v1::Result& result) {
        std::vector<MemberInfo> members;
        for (const v1::MemberInfo& info : result.members()) {
          members.push_back({static_cast<int>(info.world_rank()), info.host(),
                             static_cast<int>(info.pid()),
                             static_cast<int>(info.local_rank()),
                             static_cast<int>(info.host_rank())});
        }
        return members;
      });
}

}  // namespace muster
