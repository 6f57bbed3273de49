// Admit() and RecheckAdmissions() of membership.h.
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/access.h"
#include "server/core/config.h"
#include "server/core/describe.h"
#include "server/core/liveness.h"
#include "server/core/membership.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;
using journal::v1::JobState;

int Capacity(const v1::JobConfig& config) {
  return static_cast<int>(config.max_size() == 0
                              ? wire::kMaxMembers
                              : config.max_size() + config.spares());
}

absl::Status Full(const v1::Join& join, const JobState& saved) {
  const uint32_t spares = saved.config().spares();
  return absl::ResourceExhaustedError(
      StrCat(Describe(join), " is one member too many for job ",
             wire::Quote(join.job()), ": ", saved.stated_by(0), " stated size ",
             saved.config().max_size(), " with ", spares, " spares"));
}

absl::Status Duplicate(const v1::Join& join, const Member& holder) {
  return absl::AlreadyExistsError(StrCat(
      Describe(join), " claims rank ", join.rank(), " of job ",
      wire::Quote(join.job()), ", but so does ", Describe(holder.join())));
}

absl::Status CheckRange(const v1::Join& join, const JobState& saved) {
  const uint32_t size = saved.config().max_size();
  if (!join.has_rank() || size == 0 || join.rank() < size) {
    return absl::OkStatus();
  }
  return wire::Invalid(Describe(join), " states rank ", join.rank(),
                       ", which is out of range: ", saved.stated_by(0),
                       " stated size ", size, " for job ",
                       wire::Quote(join.job()));
}

absl::Status CheckSlot(State& state, const Caller& caller,
                       const v1::Slot& slot) {
  const Member* launcher = state.FindMember(slot.launcher());
  if (launcher == nullptr) return absl::OkStatus();
  if (launcher->saved.identity() != caller.identity) {
    return absl::PermissionDeniedError(
        "the slot is that of another user's launcher");
  }
  auto exit = launcher->saved.exits().find(slot.index());
  if (exit == launcher->saved.exits().end() ||
      exit->second.slot().attempt() < slot.attempt()) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      StrCat("the process that muster run started as local rank ", slot.index(),
             " has exited, so nothing can join in its name"));
}

// Members whose links are closed are not in the way: a restarted process often
// arrives before the old one is known to be dead.
absl::Status CheckRoom(const Job& job, const v1::Join& join,
                       const JobState& saved) {
  if (join.slots() > 0) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(CheckRange(join, saved));
  if (!job.stated_ranks.empty()) {
    const Member* highest = job.stated_ranks.rbegin()->second;
    MUSTER_RETURN_IF_ERROR(CheckRange(highest->join(), saved));
  }
  if (join.has_rank()) {
    auto [it, end] = job.stated_ranks.equal_range(join.rank());
    for (; it != end; ++it) {
      if (it->second->link != nullptr) return Duplicate(join, *it->second);
    }
  }
  if (job.connected >= Capacity(saved.config())) return Full(join, saved);
  return absl::OkStatus();
}

// Creates or updates the job, unless the join is refused.
absl::StatusOr<Job*> PrepareJob(State& state, const Caller& caller,
                                const v1::Join& join) {
  MUSTER_RETURN_IF_ERROR(wire::CheckJoin(join));
  if (join.has_slot()) {
    MUSTER_RETURN_IF_ERROR(CheckSlot(state, caller, join.slot()));
  }

  const std::string name = FullName(caller, join.job());
  auto it = state.jobs.find(name);
  Job* job = it == state.jobs.end() ? nullptr : &it->second;
  MUSTER_RETURN_IF_ERROR(CheckEntry(state, caller, name, job));
  Record record;
  record.set_job(name);
  JobState& saved = *record.mutable_job_state();
  if (job != nullptr) {
    saved = job->saved;
    if (job->members.empty()) saved.clear_config();
  } else if (state.jobs.size() >= state.options.max_jobs) {
    return absl::ResourceExhaustedError(StrCat("the coordinator has ",
                                               state.jobs.size(),
                                               " jobs, which is its limit"));
  } else {
    saved.set_instance(state.random() | 1);
    SetOwner(state, caller, name, saved);
  }
  MUSTER_RETURN_IF_ERROR(AddGuests(caller, join, saved));
  if (absl::Status error = MergeConfig(join, saved); !error.ok()) {
    const bool deserted = job != nullptr && !job->members.empty() &&
                          job->connected == 0 && job->launchers == 0;
    return wire::Annotate(
        "", error,
        deserted ? "; all its members have lost their connections, so if they "
                   "are dead, try again in a few seconds"
                 : "");
  }
  if (job != nullptr) MUSTER_RETURN_IF_ERROR(CheckRoom(*job, join, saved));
  saved.set_next_order(saved.next_order() + 1);
  Commit(state, std::move(record));
  return &state.jobs.at(name);
}

}  // namespace

Member* Admit(State& state, Link& link, MemberId id,
              const v1::Request& request) {
  const absl::StatusOr<Job*> job =
      PrepareJob(state, link.caller, request.join());
  if (!job.ok()) {
    // The tombstone keeps a delayed copy of the join from being admitted.
    Record record;
    record.mutable_tombstone()->set_member(id);
    *record.mutable_tombstone()->mutable_cause() = wire::ToProto(job.status());
    Commit(state, std::move(record));
    SendOn(state, link, {{id, request.number()}}, ErrorResult(job.status()));
    return nullptr;
  }
  Record record = NewRecord(**job);
  record.mutable_member()->set_id(id);
  record.mutable_member()->set_identity(link.caller.identity);
  record.mutable_member()->set_order((*job)->saved.next_order());
  *record.mutable_member()->mutable_join() = request.join();
  Commit(state, std::move(record));

  const v1::Join& join = request.join();
  if (join.has_rank()) (*job)->gave_up.erase(static_cast<int>(join.rank()));
  if (join.has_slot()) {
    const auto released = google::protobuf::erase_if(
        *(*job)->saved.mutable_held(), [&](const v1::Slot& held) {
          return held.launcher() == join.slot().launcher() &&
                 held.index() == join.slot().index();
        });
    if (released > 0) SaveJob(state, **job);
  }
  (*job)->last_arrival = state.now;
  Member& member = state.members.at(id);
  Attach(state, member, link);
  return &member;
}

void RecheckAdmissions(State& state, const Member& returned) {
  const Job& job = *returned.job;
  if (job.connected <= Capacity(job.config()) &&
      (!returned.join().has_rank() ||
       job.stated_ranks.count(returned.join().rank()) == 1)) {
    return;
  }
  std::vector<std::pair<Member*, absl::Status>> refused;
  absl::flat_hash_map<uint32_t, const Member*> claims;
  int count = 0;

  // Those with ranks stay. The others stay in order of arrival.
  for (const bool seated : {true, false}) {
    for (const auto& [order, member] : job.members) {
      if (member->is_launcher() || (member->rank >= 0) != seated) continue;

      if (member->link == nullptr) continue;
      const v1::Join& join = member->join();
      if (join.has_rank() && !claims.emplace(join.rank(), member).second &&
          !seated) {
        refused.emplace_back(member, Duplicate(join, *claims[join.rank()]));
      } else if (count >= Capacity(job.config()) && !seated) {
        refused.emplace_back(member, Full(join, job.saved));
      } else {
        ++count;
      }
    }
  }

  for (const auto& [member, error] : refused) {
    RemoveCleanly(state, *member, "was refused", error);
  }
}

}  // namespace muster::core
