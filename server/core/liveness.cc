#include "server/core/liveness.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/membership.h"
#include "server/core/store.h"
#include "wire/text.h"

namespace muster::core {
namespace {

// Closures on this many hosts at once point to the network, not the members.
constexpr size_t kManyHosts = 3;
// Beyond this, only a member's first return prolongs an amnesty, and not a
// newcomer or one that keeps reconnecting.
constexpr int kLongestAmnestyInSilences = 6;

void Sentence(State& state, Member& member, Instant when, std::string fate) {
  member.absence.Set(state.timers, when,
                     [&state, &member, fate = std::move(fate)] {
                       const Instant until = AmnestyEnd(state, *member.job);
                       if (state.now < until) {
                         Sentence(state, member, until, fate);
                       } else {
                         RemoveDead(state, member, fate);
                       }
                     });
}

std::string SilentFate(const State& state) {
  return absl::StrCat("was silent for ",
                      wire::FormatDuration(state.options.silence));
}

void CheckSilence(State& state, Link& link) {
  if (state.now < link.last_heard + state.options.silence) {
    WatchLink(state, link);
    return;
  }
  // The link stays open for as long as an amnesty covers anyone on it.
  Instant pardoned = -kNever;
  for (const MemberId id :
       std::vector(link.members.begin(), link.members.end())) {
    Member& member = state.members.at(id);
    if (const Instant until = AmnestyEnd(state, *member.job);
        state.now < until) {
      pardoned = std::max(pardoned, until);
    } else {
      RemoveDead(state, member, SilentFate(state));
    }
  }
  if (link.members.empty()) {
    link.closing = true;
    state.MarkChanged(link);
  } else {
    link.silence.Set(state.timers, pardoned,
                     [&state, &link] { CheckSilence(state, link); });
  }
}

void CountClosure(State& state, const Member& member) {
  Job& job = *member.job;
  if (state.now > job.closures_began + state.options.reopen) {
    job.closures_began = state.now;
    job.closed_hosts.clear();
  }
  if (job.closed_hosts.size() < kManyHosts &&
      job.closed_hosts.insert(member.join().host()).second &&
      job.closed_hosts.size() == kManyHosts) {
    GrantAmnesty(state, job);
  }
}

}  // namespace

void WatchLink(State& state, Link& link) {
  link.silence.Set(state.timers, link.last_heard + state.options.silence,
                   [&state, &link] { CheckSilence(state, link); });
}

void Attach(State& state, Member& member, Link& link) {
  Detach(state, member);
  Job& job = *member.job;
  member.link = &link;
  link.members.insert(member.id());
  member.absence.Cancel();
  if (!member.is_launcher()) ++job.connected;
  const Instant attached = std::exchange(member.attached, state.now);
  if (state.now < AmnestyEnd(state, job)) {
    const absl::Duration silence = state.options.silence;
    const Instant limit =
        attached < job.amnesty_began
            ? kNever
            : job.amnesty_began + kLongestAmnestyInSilences * silence;
    job.amnesty_until =
        std::max(job.amnesty_until, std::min(state.now + silence, limit));
    // One job's reconnections can crowd out another's.
    if (job.amnesty_began == state.recovery_began) {
      state.recovery_until = std::max(state.recovery_until, job.amnesty_until);
    }
  }
  UpdateReadiness(state, member);
  state.MarkChanged(job);
}

void Detach(State& state, Member& member) {
  if (member.link == nullptr) return;
  std::exchange(member.link, nullptr)->members.erase(member.id());
  if (!member.is_launcher()) --member.job->connected;
  UpdateReadiness(state, member);
}

void HandleClosure(State& state, Link& link) {
  while (!link.members.empty()) {
    Member& member = state.members.at(*link.members.begin());
    CountClosure(state, member);
    HandleAbsence(state, member, state.now - link.last_heard);
  }
}

void HandleAbsence(State& state, Member& member, absl::Duration silent_for) {
  const Options& options = state.options;
  Detach(state, member);
  ForgetPops(member);
  if (silent_for >= options.silence) {
    Sentence(state, member, state.now, SilentFate(state));
  } else if (silent_for > 2 * options.heartbeat) {
    // A link that closes after a silence is most likely a client dialling again
    // across a partition, which gets the whole timeout.
    Sentence(state, member,
             state.now + std::max(options.reopen, options.silence - silent_for),
             SilentFate(state));
  } else {
    Sentence(state, member, state.now + options.reopen,
             "closed its connection without leaving");
  }
}

void GrantAmnesty(State& state, Job& job) {
  job.amnesty_began = state.now;
  job.amnesty_until = state.now + state.options.silence;
}

void PardonAll(State& state) {
  state.recovery_began = state.now;
  for (auto& [name, job] : state.jobs) GrantAmnesty(state, job);
}

Instant AmnestyEnd(const State& state, const Job& job) {
  return job.amnesty_began == state.recovery_began
             ? std::max(job.amnesty_until, state.recovery_until)
             : job.amnesty_until;
}

void AwaitReturn(State& state, Member& member) {
  member.attached = -kNever;
  Sentence(state, member, state.now,
           "did not reconnect after the coordinator restarted");
}

}  // namespace muster::core
