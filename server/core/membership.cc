#include "server/core/membership.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/describe.h"
#include "server/core/groups.h"
#include "server/core/liveness.h"
#include "server/core/progress.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "server/core/store.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;

void SetSeat(State& state, Job& job, int rank, Seat::State to,
             const std::string& fate) {
  Record record = NewRecord(job);
  *record.mutable_seat() = job.seats[rank];
  record.mutable_seat()->set_state(to);
  record.mutable_seat()->set_fate(fate);
  Commit(state, std::move(record));
}

void FailForSeat(State& state, Job& job, const Seat& seat) {
  FailGroup(state, job, job.groups.at(wire::kWorld),
            absl::AbortedError(StrCat(Describe(seat), " ", seat.fate())));
}

void ReleaseAll(State& state, Member& member) {
  while (!member.groups.empty()) {
    ReleaseGroup(state, member, member.groups.begin()->first);
  }
}

void Remove(State& state, Member& member, Seat::State to,
            const std::string& fate, const absl::Status& told) {
  Job& job = *member.job;
  // First, so that a watcher sees the member's keys go before it is failed.
  DropFromStores(state, member);
  // The member hears only that it is out, and not what that does to its rounds.
  std::vector<Call> parked;
  for (const auto& [number, wait] : member.parked) {
    parked.push_back({member.id(), number});
  }
  Send(state, parked, ErrorResult(told));
  v1::Notice notice;
  *notice.mutable_out() = wire::ToProto(told);
  Send(state, {{member.id(), 0}}, NoticeResult(notice));
  Detach(state, member);

  if (member.rank >= 0) {
    const bool was_present =
        job.seats[member.rank].state() == Seat::STATE_PRESENT;
    SetSeat(state, job, member.rank, to, fate);
    if (to == Seat::STATE_DEAD && was_present) {
      FailForSeat(state, job, job.seats[member.rank]);
    }
    if (to == Seat::STATE_LEFT && job.saved.closing_order() == 0) {
      job.saved.set_closing_order(job.saved.next_order() + 1);
      SaveJob(state, job);
    }
    ReleaseAll(state, member);
    // One who is drained, or leaves between generations, has not finished.
    const bool finished =
        to == Seat::STATE_LEFT && was_present && !member.saved.departing();
    if (finished != job.saved.finished()) {
      job.saved.set_finished(finished);
      SaveJob(state, job);
    }
  }
  state.MarkChanged(job);

  Record record;
  record.mutable_tombstone()->set_member(member.id());
  *record.mutable_tombstone()->mutable_cause() = notice.out();
  Commit(state, std::move(record));
}

// The cause to give when a member rejoins although nothing has failed.
void FailForRejoin(State& state, Job& job, const Member& member) {
  Group& world = job.groups.at(wire::kWorld);
  if (!world.failure.ok()) return;
  for (const int rank : world.released) {
    if (job.seats[rank].state() == Seat::STATE_LEFT) {
      FailForSeat(state, job, job.seats[rank]);
      return;
    }
  }
  FailForSeat(state, job, job.seats[member.rank]);
}

void Hold(State& state, Job& job, const v1::Slot& slot) {
  for (const v1::Slot& held : job.saved.held()) {
    if (held.launcher() == slot.launcher() && held.index() == slot.index()) {
      return;
    }
  }
  *job.saved.add_held() = slot;
  SaveJob(state, job);
  job.hold.Cancel();
}

}  // namespace

void UpdateReadiness(State& state, Member& member) {
  const bool ready = member.link != nullptr && member.join_number != 0;
  if (ready == member.ready) return;
  member.ready = ready;
  Job& job = *member.job;
  job.ready += ready ? 1 : -1;
  if (member.rank >= 0) job.seated_ready += ready ? 1 : -1;
  state.MarkChanged(job);
}

void AwaitGeneration(State& state, Member& member, const v1::Request& request) {
  Job& job = *member.job;
  const Call call{member.id(), request.number()};
  if (member.is_launcher()) {
    Answer(state, {call}, {}, Keep::kYes);
    return;
  }
  const bool stale =
      member.rank >= 0 && request.generation() != job.saved.generation();
  if (member.join_number != 0 || stale) {
    Answer(state, {call},
           ErrorResult(absl::FailedPreconditionError(
               "this member has already joined, or is rejoining")),
           Keep::kYes);
    return;
  }
  if (member.saved.departing()) {
    Park(state, member, call.number, {});
    RemoveCleanly(state, member, "departed as planned",
                  absl::OutOfRangeError("this member was asked to depart"));
    return;
  }
  if (member.rank >= 0 &&
      job.seats[member.rank].state() == Seat::STATE_PRESENT) {
    SetSeat(state, job, member.rank, Seat::STATE_REJOINING,
            "asked to re-form the job");
    if (!job.saved.reforming()) FailForRejoin(state, job, member);
    FinishPositions(member);
    ReleaseAll(state, member);
  }
  Park(state, member, call.number, {});
  member.join_number = call.number;
  UpdateReadiness(state, member);
}

void GiveUpJoin(State& state, Member& member, const v1::GiveUp& give_up) {
  Job& job = *member.job;
  auto& last = job.last_give_up;
  if (state.now > last.time + state.options.heartbeat ||
      job.saved.next_order() != last.next_order || job.ready != last.ready) {
    const Shortfall shortfall = DescribeShortfall(job);
    last = {wire::WithMissing(absl::UnknownError(shortfall.text),
                              shortfall.missing),
            state.now, job.saved.next_order()};
  }
  absl::Status told = GaveUp(member.rank >= 0 ? "Rejoin" : "Join", give_up,
                             StrCat(": ", last.shortfall.message()));
  last.shortfall.ForEachPayload(
      [&](std::string_view url, const absl::Cord& payload) {
        told.SetPayload(url, payload);
      });
  ++job.gave_up_count;
  if (member.rank >= 0) {
    job.gave_up.insert(member.rank);
  } else if (member.join().has_rank()) {
    job.gave_up.insert(static_cast<int>(member.join().rank()));
  }
  Remove(state, member, member.rank >= 0 ? Seat::STATE_DEAD : Seat::STATE_LEFT,
         "gave up waiting for the next generation", told);
  last.ready = job.ready;
}

void HandleLeave(State& state, Member& member, const v1::Request& request) {
  Send(state, {{member.id(), request.number()}}, {});
  const absl::Status told =
      absl::FailedPreconditionError("this member has left the job");
  const std::string& error = request.leave().error();
  if (!error.empty()) {
    Remove(state, member, Seat::STATE_DEAD,
           StrCat("left with an error: ", wire::Printable(error, wire::kKiB)),
           told);
    return;
  }
  FinishPositions(member);
  RemoveCleanly(
      state, member,
      member.saved.departing() ? "departed as planned" : "left the job", told);
}

absl::Status HandleExit(State& state, Member& launcher, const v1::Exit& exit) {
  const v1::Slot& slot = exit.slot();
  if (slot.launcher() != launcher.id() ||
      slot.index() >= launcher.join().slots()) {
    return wire::Invalid("slot ", slot.index(), " is not this member's");
  }
  const std::string failure = wire::Printable(exit.failure(), wire::kKiB);
  Job& job = *launcher.job;
  Record record = NewRecord(job);
  *record.mutable_member() = launcher.saved;
  v1::Exit& saved = (*record.mutable_member()->mutable_exits())[slot.index()];
  saved = exit;
  saved.set_failure(failure);
  Commit(state, std::move(record));
  state.MarkChanged(job);

  std::vector<Member*> members;
  bool successor_is_here = false;
  auto [it, end] =
      state.slot_members.equal_range({launcher.id(), slot.index()});
  for (; it != end; ++it) {
    Member& member = state.members.at(it->second);
    if (member.join().slot().attempt() > slot.attempt()) {
      successor_is_here = true;
    } else if (&member != &launcher) {
      members.push_back(&member);
    }
  }
  const bool hold = exit.restarting() && !successor_is_here;
  if (hold) Hold(state, job, slot);
  for (Member* member : members) {
    if (failure.empty()) {
      RemoveCleanly(state, *member, "exited with status 0",
                    absl::FailedPreconditionError("this member has exited"));
      continue;
    }
    if (hold) Hold(state, *member->job, slot);
    RemoveDead(state, *member, failure);
  }
  // A program that fails often leaves cleanly on its way out.
  if (failure.empty() || job.saved.closing_order() == 0) {
    return absl::OkStatus();
  }
  for (size_t rank = 0; rank < job.seats.size(); ++rank) {
    const Seat& seat = job.seats[rank];
    if (seat.state() == Seat::STATE_LEFT && !job.saved.reforming() &&
        seat.slot().SerializeAsString() == slot.SerializeAsString()) {
      SetSeat(state, job, static_cast<int>(rank), Seat::STATE_DEAD, failure);
      FailForSeat(state, job, seat);
    }
  }
  return absl::OkStatus();
}

void MarkDeparting(State& state, Member& member) {
  if (member.is_launcher() || member.saved.departing()) return;
  if (member.rank < 0 || member.join_number != 0) {
    RemoveCleanly(state, member, "departed as planned",
                  absl::OutOfRangeError("this member was asked to depart"));
    return;
  }
  Record record = NewRecord(*member.job);
  *record.mutable_member() = member.saved;
  record.mutable_member()->set_departing(true);
  Commit(state, std::move(record));
}

void RemoveCleanly(State& state, Member& member, const std::string& fate,
                   const absl::Status& told) {
  Remove(state, member, Seat::STATE_LEFT, fate, told);
}

void RemoveDead(State& state, Member& member, const std::string& fate) {
  // A process that is merely out of a side job may still be of use in its own.
  const v1::Slot& slot = member.join().slot();
  const Member* launcher = state.FindMember(slot.launcher());
  if (launcher != nullptr &&
      (launcher->job == member.job || member.link == nullptr ||
       state.now >= member.link->last_heard + state.options.silence)) {
    v1::Notice notice;
    notice.mutable_eviction()->set_slot(slot.index());
    notice.mutable_eviction()->set_attempt(slot.attempt());
    notice.mutable_eviction()->set_fate(fate);
    Send(state, {{launcher->id(), 0}}, NoticeResult(std::move(notice)));
  }
  Remove(state, member, Seat::STATE_DEAD, fate,
         absl::FailedPreconditionError(
             StrCat("this member is out of job ", wire::Quote(member.job->name),
                    ": ", Describe(member), " ", fate)));
}

}  // namespace muster::core
