// The life of groups. The world is group 1, and its failure is that of the
// generation.
#ifndef MUSTER_SERVER_CORE_GROUPS_H_
#define MUSTER_SERVER_CORE_GROUPS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "server/core/state.h"

namespace muster::core {

// A group, and a member's rank in it.
struct Place {
  Group* group;
  int rank;
};

// FailedPrecondition unless the member is in that group of that generation.
// The group may have failed.
absl::StatusOr<Place> FindPlace(Member& member, uint64_t generation,
                                GroupId id);

// The first cause of the group's failure or of its generation's, if any.
const absl::Status& FailureOf(const Job& job, const Group& group);

GroupId CreateGroup(State& state, Job& job,
                    const std::vector<int>& world_ranks);

// Ends every wait in the group with `cause` and tells its members, unless it
// has failed before. For the world, does so for all groups.
void FailGroup(State& state, Job& job, Group& group, const absl::Status& cause);

// Takes the member out of a group that it is in, which may destroy the group.
void ReleaseGroup(State& state, Member& member, GroupId id);

// Tells a member that has resumed of the failures that it may have missed.
void RetellFailures(State& state, const Member& member);

// Sends a notice about the group to those who have not released it.
void NotifyGroup(State& state, const Job& job, const Group& group,
                 v1::Notice notice);

// Returns the group's first cause, which is the member's unless it has one.
absl::Status HandleFail(State& state, Member& member,
                        const v1::Request& request);

// Returns an encoded result.
absl::StatusOr<absl::Cord> ListMembers(Member& member,
                                       const v1::Request& request);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_GROUPS_H_
