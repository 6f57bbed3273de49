#include "client/member.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/call.h"
#include "client/group_state.h"
#include "muster/interrupt.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

Placement ToPlacement(const v1::Welcome& welcome) {
  Placement placement{
      .generation = welcome.generation(),
      .rank = static_cast<int>(welcome.rank()),
      .size = static_cast<int>(welcome.size()),
      .local_rank = static_cast<int>(welcome.local_rank()),
      .local_size = static_cast<int>(welcome.local_size()),
      .host_rank = static_cast<int>(welcome.host_rank()),
      .host_count = static_cast<int>(welcome.host_count()),
      .newcomers = wire::FromRankSet(welcome.newcomers()),
      .departed = wire::FromRankSet(welcome.departed()),
      .departures = {welcome.departures().begin(), welcome.departures().end()},
  };
  if (welcome.has_former_rank()) placement.former_rank = welcome.former_rank();
  if (welcome.has_committed_step()) {
    placement.committed_step = welcome.committed_step();
  }
  return placement;
}

}  // namespace

Member::Member(Address address, JoinOptions options)
    : options_(std::move(options)),
      connection_(std::move(address),
                  {[this](const v1::Notice& notice) { OnNotice(notice); },
                   [this] { return CollectProgress(); }}) {}

void Member::Log(std::string_view line) const {
  options_.log ? options_.log(line) : wire::Log(line);
}

absl::Status Member::Enter(v1::Request request, Timeout timeout) {
  if (!timeout) timeout = options_.timeout;
  standing_by_ = false;
  const auto call = std::make_shared<Call>(shared_from_this());
  absl::Status status;
  const uint64_t number = connection_.Submit(
      std::move(request), timeout.value_or(wire::kJoinTimeout),
      [&, call](v1::Result& result) {
        status = wire::FromProto(result.error());
        if (status.ok()) OnWelcome(result.welcome());
        call->Finish();
      });
  call->set_number(number);
  renewable_ = timeout ? 0 : number;
  MUSTER_RETURN_IF_ERROR(Wait(*call));
  return status;
}

void Member::OnWelcome(const v1::Welcome& welcome) {
  v1::NewGroup group;
  group.set_id(wire::kWorld);
  group.set_rank(welcome.rank());
  group.set_size(welcome.size());
  std::shared_ptr<GroupState> world = AddGroup(welcome.generation(), group);
  const std::scoped_lock lock(mutex_);
  failures_.erase(failures_.begin(),
                  failures_.lower_bound({welcome.generation(), 0}));
  placement_ = ToPlacement(welcome);
  reported_.reset();
  world_.swap(world);
}

void Member::OnNotice(const v1::Notice& notice) {
  if (notice.has_waiting()) {
    Log(wire::Printable(notice.waiting()));
  } else if (notice.has_standing_by()) {
    connection_.Renew(renewable_);
    if (!standing_by_.exchange(true)) {
      Log(wire::Printable(notice.standing_by()));
    }
  } else if (notice.has_out()) {
    for (const auto& group : LiveGroups()) {
      group->End(wire::FromProto(notice.out()), /*is_failure=*/!leaving_);
    }
  } else if (notice.has_forgotten()) {
    // Losing the coordinator stops no collective, so the groups stay as they
    // are.
    if (!leaving_ && world() != nullptr) Log(notice.forgotten().message());
  } else {
    if (notice.has_failed()) {
      const std::scoped_lock lock(mutex_);
      failures_.emplace(GroupKey(notice.generation(), notice.group()),
                        wire::FromProto(notice.failed()));
    }
    const bool for_all = notice.has_failed() && notice.group() == wire::kWorld;
    for (const auto& group : LiveGroups()) {
      if (group->generation() == notice.generation() &&
          (for_all || group->id() == notice.group())) {
        group->OnNotice(notice);
      }
    }
  }
}

std::vector<std::shared_ptr<GroupState>> Member::LiveGroups() {
  std::vector<std::shared_ptr<GroupState>> live;
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, weak] : groups_) {
    if (auto group = weak.lock()) live.push_back(std::move(group));
  }
  return live;
}

std::optional<v1::Progress> Member::CollectProgress() {
  v1::Progress progress;
  {
    const std::scoped_lock lock(mutex_);
    progress.set_generation(placement_.generation);
    if (reported_) *progress.add_marks() = *reported_;
  }
  for (const auto& group : LiveGroups()) {
    if (group->generation() == progress.generation()) {
      group->AddMarks(*progress.mutable_marks());
    }
  }
  progress.set_waited_us(
      absl::ToInt64Microseconds(absl::Nanoseconds(waited_ns_.exchange(0))));
  if (progress.marks().empty()) return std::nullopt;
  return progress;
}

void Member::CloseGeneration(const absl::Status& cause) {
  for (const auto& group : LiveGroups()) {
    group->End(cause, /*is_failure=*/false);
  }
  SendProgress();
}

void Member::SendProgress() {
  if (auto progress = CollectProgress()) {
    connection_.Report(*std::move(progress));
  }
}

bool Member::Stop(Instant deadline) {
  leaving_ = true;
  connection_.Stop();
  return Interruptible::Await(deadline - MonotonicNow(),
                              [this](absl::Duration most) {
                                return callbacks_.Drain(MonotonicNow() + most);
                              });
}

void Member::Abandon() {
  std::shared_ptr<GroupState> world;
  const std::scoped_lock lock(mutex_);
  world_.swap(world);
}

// In a forked child, the mutex may be held by a thread that is not there.
std::unique_lock<std::mutex> Member::LockUnlessForked() {
  if (!connection_.CheckProcess().ok()) return {};
  return std::unique_lock(mutex_);
}

std::shared_ptr<GroupState> Member::world() {
  const std::unique_lock lock = LockUnlessForked();
  return world_;
}

Placement Member::placement() {
  const std::unique_lock lock = LockUnlessForked();
  return placement_;
}

std::shared_ptr<GroupState> Member::AddGroup(uint64_t generation,
                                             const v1::NewGroup& group) {
  auto state =
      std::make_shared<GroupState>(shared_from_this(), generation, group);
  const std::scoped_lock lock(mutex_);
  groups_[{generation, group.id()}] = state;
  for (const uint64_t id : {group.id(), wire::kWorld}) {
    if (auto it = failures_.find({generation, id}); it != failures_.end()) {
      state->End(it->second, /*is_failure=*/true);
    }
  }
  return state;
}

void Member::RemoveGroup(uint64_t generation, uint64_t id) {
  const std::scoped_lock lock(mutex_);
  groups_.erase({generation, id});
  if (id != wire::kWorld) failures_.erase({generation, id});
}

void Member::ReportProgress(uint64_t count, std::string_view label) {
  const std::scoped_lock lock(mutex_);
  v1::Mark& mark = reported_.emplace();
  mark.set_count(count);
  mark.set_call(
      absl::StrCat(wire::Printable(label, wire::kMaxName / 2), " ", count));
}

void Member::AddWait(absl::Duration duration) {
  waited_ns_.fetch_add(absl::ToInt64Nanoseconds(duration),
                       std::memory_order_relaxed);
}

}  // namespace muster::internal
