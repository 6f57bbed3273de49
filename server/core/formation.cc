#include "server/core/formation.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "server/core/access.h"
#include "server/core/config.h"
#include "server/core/describe.h"
#include "server/core/generation.h"
#include "server/core/membership.h"
#include "server/core/progress.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "server/core/store.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;

std::vector<Member*> Select(const Job& job,
                            absl::FunctionRef<bool(const Member&)> wanted) {
  std::vector<Member*> members;
  for (const auto& [order, member] : job.members) {
    if (!member->is_launcher() && wanted(*member)) members.push_back(member);
  }
  return members;
}

void Reset(State& state, Job& job, bool ended) {
  if (!job.seats.empty()) {
    state.Log(job, v1::Event::KIND_ENDED,
              StrCat("job ", wire::Quote(job.name), " has ended"));
  }
  for (const auto& [order, member] : job.members) {
    DropFromStore(state, *member, *job.store);
  }
  Record record = NewRecord(job);
  record.mutable_job_reset()->set_ended(ended);
  Commit(state, std::move(record));
  if (ended) return;
  job.saved.set_instance(state.random() | 1);
  job.saved.clear_generation();
  job.saved.clear_reforming();
  job.saved.clear_committed_step();
  job.saved.clear_last_failure();
  job.saved.clear_closing_order();
  ReviewGuests(state, job);
  SaveJob(state, job);
}

// After the last ranked member has left, those who stood by are not needed.
// Those who came once the leaving had begun are the name's next run.
void FinishRun(State& state, Job& job) {
  if (job.seats.empty() || job.seated > 0 || !job.saved.finished() ||
      job.saved.closing_order() == 0) {
    return;
  }
  const bool all_left = std::ranges::all_of(job.seats, [](const Seat& seat) {
    return seat.state() == Seat::STATE_LEFT;
  });
  const absl::Status failure = job.groups.at(wire::kWorld).failure;
  for (Member* spare : Select(job, [&](const Member& member) {
         return member.saved.order() < job.saved.closing_order() &&
                (all_left || job.config().spares() > 0 ||
                 member.join().has_slot());
       })) {
    RemoveCleanly(
        state, *spare, "was not needed",
        absl::OutOfRangeError(StrCat("job ", wire::Quote(job.name),
                                     " finished without needing this member",
                                     failure.ok() ? "" : wire::kHadFailed,
                                     failure.message())));
  }
  if (all_left) {
    Reset(state, job, /*ended=*/false);
  } else {
    job.saved.clear_closing_order();
    SaveJob(state, job);
  }
}

// A job that launchers staff cannot form once too many of their slots ended.
void RefuseIfDoomed(State& state, Job& job) {
  const int64_t others = std::ssize(job.members) - job.launchers - job.slotted;
  if (job.ready == 0 || job.launchers == 0 ||
      job.slots < job.config().max_size() ||
      job.slots - job.slots_ended + others >= MinSize(job)) {
    return;
  }
  std::vector<std::string> ends;
  bool all_clean = !job.seats.empty() && job.seated == 0;
  for (const auto& [order, launcher] : job.members) {
    for (uint32_t index = 0; index < launcher->join().slots(); ++index) {
      auto it = launcher->saved.exits().find(index);
      if (it == launcher->saved.exits().end() || it->second.restarting()) {
        continue;
      }
      const std::string& failure = it->second.failure();
      all_clean = all_clean && failure.empty();
      ends.push_back(StrCat("local rank ", index, " on host ",
                            launcher->join().host(), " ",
                            failure.empty() ? "has exited" : failure));
    }
  }
  // Spares that are left when all ranks have departed have done their duty.
  const absl::Status error(
      all_clean ? absl::StatusCode::kOutOfRange
                : absl::StatusCode::kFailedPrecondition,
      StrCat("job ", wire::Quote(job.name), " needs ", MinSize(job),
             " members and can no longer get them: ",
             wire::FormatList(ends, ends.size())));
  for (Member* member : Select(job, [](const Member& m) { return m.ready; })) {
    RemoveCleanly(state, *member, "could not form the job", error);
  }
}

void WatchRejoins(State& state, Job& job) {
  if (job.present == 0 || job.present == job.seated) {
    job.rejoin.Cancel();
    return;
  }
  if (job.rejoin.pending()) return;
  const absl::Duration patience =
      job.config().rejoin_ms() != 0
          ? absl::Milliseconds(job.config().rejoin_ms())
          : state.options.rejoin;
  job.rejoin.Set(state.timers, state.now + patience, [&state, &job, patience] {
    for (Member* late : Select(job, [&](const Member& member) {
           return member.rank >= 0 &&
                  job.seats[member.rank].state() == Seat::STATE_PRESENT;
         })) {
      RemoveDead(
          state, *late,
          StrCat("did not rejoin within ", wire::FormatDuration(patience)));
    }
  });
}

void WatchHolds(State& state, Job& job) {
  if (job.saved.held().empty()) {
    job.hold.Cancel();
  } else if (!job.hold.pending()) {
    job.hold.Set(state.timers, state.now + state.options.hold, [&state, &job] {
      job.saved.clear_held();
      SaveJob(state, job);
      state.MarkChanged(job);
    });
  }
}

void FormIfReady(State& state, Job& job) {
  job.last_call.Cancel();
  const int size = SizeFor(job, job.ready);
  if (job.seated > job.seated_ready || size == 0 || size < MinSize(job)) return;
  if (size < static_cast<int>(job.config().max_size())) {
    if (job.seated > 0) {
      if (!job.saved.held().empty() && size < std::ssize(job.seats)) return;
    } else if (job.slots - job.slots_ended > job.slotted) {
      return;  // A launcher's slots count as having arrived.
    } else if (const Instant due = job.last_arrival + state.options.last_call;
               state.now < due) {
      job.last_call.Set(state.timers, due,
                        [&state, &job] { state.MarkChanged(job); });
      return;
    }
  }
  FormGeneration(state, job, size);
}

// Tells those who wait for a generation why, every few seconds.
void Remind(State& state, Job& job) {
  constexpr int kHeartbeatsBetween = 3;
  if (job.ready == 0) job.last_reminder = state.now;
  if (state.now <
      job.last_reminder + kHeartbeatsBetween * state.options.heartbeat) {
    return;
  }
  job.last_reminder = state.now;
  v1::Notice notice;
  *(IsRunning(job) ? notice.mutable_standing_by() : notice.mutable_waiting()) =
      DescribeShortfall(job).text;
  std::vector<Call> calls;
  for (Member* member : Select(job, [](const Member& m) { return m.ready; })) {
    calls.push_back({member->id(), 0});
  }
  Send(state, calls, NoticeResult(std::move(notice)));
}

void ScheduleTick(State& state, Job& job) {
  job.tick.Set(state.timers, state.now + state.options.heartbeat / 2,
               [&state, &job] {
                 ScheduleTick(state, job);
                 Remind(state, job);
                 ReviewProgress(state, job);
               });
}

void Settle(State& state, Job& job) {
  FinishRun(state, job);
  if (job.members.empty()) {
    job.tick.Cancel();
    // After a death or a drain the job's store is kept for those who come next.
    if (job.seats.empty() || job.saved.finished()) {
      Reset(state, job, /*ended=*/true);
    } else if (!job.expiry.pending()) {
      job.expiry.Set(state.timers, state.now + state.options.empty_job,
                     [&state, &job] { Reset(state, job, /*ended=*/true); });
    }
    return;
  }
  job.expiry.Cancel();
  if (!job.tick.pending()) {
    job.last_reminder = state.now;
    ScheduleTick(state, job);
  }
  RefuseIfDoomed(state, job);
  FormIfReady(state, job);
  WatchRejoins(state, job);
  WatchHolds(state, job);
}

}  // namespace

void SettleJobs(State& state) {
  while (!state.changed_jobs.empty()) {
    for (const std::string& name : std::exchange(state.changed_jobs, {})) {
      auto it = state.jobs.find(name);
      if (it == state.jobs.end()) continue;
      it->second.listed = false;
      Settle(state, it->second);
    }
  }
}

}  // namespace muster::core
