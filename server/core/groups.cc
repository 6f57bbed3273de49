#include "server/core/groups.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/blame.h"
#include "server/core/describe.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "server/core/rounds.h"
#include "server/core/store.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

v1::Notice FailureNotice(const Job& job, const Group& group) {
  v1::Notice notice;
  notice.set_generation(job.saved.generation());
  notice.set_group(group.id);
  *notice.mutable_failed() = wire::ToProto(group.failure);
  return notice;
}

void EndWaits(State& state, Job& job, Group& group, const absl::Status& cause) {
  FailAllRounds(state, group, cause);
  FailStoreWaits(state, job, group.store, cause);
}

}  // namespace

absl::StatusOr<Place> FindPlace(Member& member, uint64_t generation,
                                GroupId id) {
  const uint64_t present = member.job->saved.generation();
  if (generation != present) {
    return absl::FailedPreconditionError(
        absl::StrCat("this call belongs to generation ", generation,
                     ", but the job is in generation ", present));
  }
  auto it = member.groups.find(id);
  if (it == member.groups.end()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this member is not in group ", id, " of generation ", generation));
  }
  return Place{&member.job->groups.at(id), it->second};
}

const absl::Status& FailureOf(const Job& job, const Group& group) {
  return group.failure.ok() ? job.groups.at(wire::kWorld).failure
                            : group.failure;
}

GroupId CreateGroup(State& state, Job& job,
                    const std::vector<int>& world_ranks) {
  const GroupId id = job.saved.next_group();
  job.saved.set_next_group(id + 1);
  SaveJob(state, job);
  Record record = NewRecord(job, id);
  record.mutable_new_group()->mutable_world_ranks()->Add(world_ranks.begin(),
                                                         world_ranks.end());
  Commit(state, std::move(record));
  return id;
}

void FailGroup(State& state, Job& job, Group& group,
               const absl::Status& cause) {
  if (!FailureOf(job, group).ok()) return;
  Record record = NewRecord(job, group.id);
  *record.mutable_group_failed() = wire::ToProto(cause);
  Commit(state, std::move(record));
  // The notice goes first, so that a caller whose wait fails finds it known.
  NotifyGroup(state, job, group, FailureNotice(job, group));
  if (group.id != wire::kWorld) {
    EndWaits(state, job, group, group.failure);
    return;
  }
  job.saved.set_last_failure(group.failure.message());
  SaveJob(state, job);
  state.Log(job, v1::Event::KIND_FAILED,
            absl::StrCat("generation ", job.saved.generation(), " of job ",
                         wire::Quote(job.name),
                         " failed: ", group.failure.message()));
  for (auto& [id, each] : job.groups) EndWaits(state, job, each, group.failure);
  FailStoreWaits(state, job, *job.store, group.failure);
}

void ReleaseGroup(State& state, Member& member, GroupId id) {
  Job& job = *member.job;
  Group& group = job.groups.at(id);
  const int rank = member.groups.at(id);
  group.last_release = state.now;
  DropFromStore(state, member, group.store);
  FailRoundsThatNeed(state, job, group, rank);
  Record record = NewRecord(job, id);
  record.mutable_released()->add_ranks(rank);
  Commit(state, std::move(record));
}

void RetellFailures(State& state, const Member& member) {
  // The world comes last: a group's own failure was the earlier one.
  for (auto it = member.groups.rbegin(); it != member.groups.rend(); ++it) {
    const Group& group = member.job->groups.at(it->first);
    if (group.failure.ok()) continue;
    Send(state, {{member.id(), 0}},
         NoticeResult(FailureNotice(*member.job, group)));
  }
}

void NotifyGroup(State& state, const Job& job, const Group& group,
                 v1::Notice notice) {
  notice.set_generation(job.saved.generation());
  notice.set_group(group.id);
  std::vector<Call> calls;
  for (int rank = 0; rank < std::ssize(group.world_ranks); ++rank) {
    if (group.released.contains(rank)) continue;
    calls.push_back({job.seats[group.world_ranks[rank]].member(), 0});
  }
  Send(state, calls, NoticeResult(std::move(notice)));
}

absl::Status HandleFail(State& state, Member& member,
                        const v1::Request& request) {
  MUSTER_ASSIGN_OR_RETURN(
      const Place place,
      FindPlace(member, request.generation(), request.fail().group()));
  Job& job = *member.job;
  Group& group = *place.group;
  const absl::Status error = wire::FromProto(request.fail().error());
  if (error.ok()) return wire::Invalid("a failure needs an error");
  if (group.id == wire::kWorld) {
    FailGroup(state, job, group,
              absl::AbortedError(absl::StrCat(
                  Describe(member), " reported an error: ", error.message())));
  } else {
    FailGroup(state, job, group,
              ExplainFailure(state, job, group, place.rank, error));
  }
  return FailureOf(job, group);
}

absl::StatusOr<absl::Cord> ListMembers(Member& member,
                                       const v1::Request& request) {
  MUSTER_ASSIGN_OR_RETURN(
      const Place place,
      FindPlace(member, request.generation(), request.list_members().group()));
  v1::Result result;
  for (const int rank : place.group->world_ranks) {
    *result.add_members() = member.job->seats[rank].info();
  }
  MUSTER_RETURN_IF_ERROR(wire::CheckSize(
      "the member table", result.ByteSizeLong(), wire::kMaxValue));
  return result.SerializeAsCord();
}

}  // namespace muster::core
