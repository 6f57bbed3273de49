// How members enter and leave jobs. formation.h turns them into generations.
#ifndef MUSTER_SERVER_CORE_MEMBERSHIP_H_
#define MUSTER_SERVER_CORE_MEMBERSHIP_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// Makes `id` a member on `link`. If it is refused, tells it why and returns
// null.
Member* Admit(State& state, Link& link, MemberId id,
              const v1::Request& request);

// Refuses those who were admitted in the place of `returned` while its link
// was closed. May remove any member that has no rank.
void RecheckAdmissions(State& state, const Member& returned);

// Handles Join and Rejoin: parks the request until a generation forms.
void AwaitGeneration(State& state, Member& member, const v1::Request& request);

// Removes a member that has tired of waiting for a generation.
void GiveUpJoin(State& state, Member& member, const v1::GiveUp& give_up);

void HandleLeave(State& state, Member& member, const v1::Request& request);
absl::Status HandleExit(State& state, Member& launcher, const v1::Exit& exit);
void MarkDeparting(State& state, Member& member);

// Updates the job's counts after a change to the member's link or wait.
void UpdateReadiness(State& state, Member& member);

// Each of these destroys `member`. `fate` ends a sentence that names it.
// A clean removal fails only the rounds that need the member.
void RemoveCleanly(State& state, Member& member, const std::string& fate,
                   const absl::Status& told);
// A death fails its generation.
void RemoveDead(State& state, Member& member, const std::string& fate);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_MEMBERSHIP_H_
