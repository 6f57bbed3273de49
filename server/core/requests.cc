#include "server/core/requests.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core/groups.h"
#include "server/core/liveness.h"
#include "server/core/membership.h"
#include "server/core/progress.h"
#include "server/core/reads.h"
#include "server/core/records.h"
#include "server/core/replies.h"
#include "server/core/rounds.h"
#include "server/core/store.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using v1::Request;

// Tells a caller that is not a member why not.
void TurnAway(State& state, Link& link, const v1::Batch& batch) {
  v1::Notice notice;
  if (auto it = state.tombstones.find(batch.member());
      it != state.tombstones.end()) {
    *notice.mutable_out() = wire::ToProto(it->second);
  } else if (std::ranges::any_of(state.jobs, [&](const auto& entry) {
               return entry.second.saved.instance() == batch.instance();
             })) {
    *notice.mutable_out() = wire::ToProto(
        absl::FailedPreconditionError("this member was evicted from its job"));
  } else {
    *notice.mutable_forgotten() = wire::ToProto(absl::DataLossError(
        "the coordinator does not know this member's job: it has restarted "
        "without its state, or the job has ended"));
  }
  SendOn(state, link, {{batch.member(), 0}}, NoticeResult(std::move(notice)));
}

// Ends a parked request. It may remove the member.
void GiveUp(State& state, Member& member, uint64_t number,
            const v1::GiveUp& give_up) {
  const Parked parked = member.parked.at(number);
  switch (parked.kind) {
    case Parked::Kind::kJoin:
      GiveUpJoin(state, member, give_up);
      break;
    case Parked::Kind::kRound:
      GiveUpRound(state, member, parked, give_up);
      break;
    case Parked::Kind::kStore:
      GiveUpStoreWait(state, member, {member.id(), number}, parked.group,
                      give_up);
      break;
  }
}

void Acknowledge(State& state, MemberId id, uint64_t first, uint64_t last) {
  while (Member* member = state.FindMember(id)) {
    auto parked = member->parked.lower_bound(first);
    if (parked == member->parked.end() || parked->first > last) {
      KeepAcknowledged(state, *member, first, last);
      DropReads(*member);
      return;
    }
    GiveUp(state, *member, parked->first, {});
  }
}

void Resume(State& state, Link& link, Member& member,
            const v1::Resume& resume) {
  const MemberId id = member.id();
  member.attempt = resume.attempt();
  if (resume.answered() != 0 && !member.results.contains(resume.answered()) &&
      !member.acknowledged.Contains(resume.answered())) {
    v1::Notice notice;
    *notice.mutable_forgotten() = wire::ToProto(absl::DataLossError(
        "the coordinator has lost calls that it had answered: it has restarted "
        "from an old copy of its state"));
    SendOn(state, link, {{id, 0}}, NoticeResult(std::move(notice)));
    RemoveDead(state, member,
               "had been told things that the coordinator has since lost");
    return;
  }
  Attach(state, member, link);
  RetellFailures(state, member);
  std::vector<uint64_t> open(resume.open().begin(), resume.open().end());
  open.push_back(resume.next());
  std::ranges::sort(open);
  uint64_t first = 1;
  for (const uint64_t number : open) {
    if (number > resume.next()) break;
    if (number > first) Acknowledge(state, id, first, number - 1);
    first = number + 1;
  }
  if (state.members.contains(id)) RecheckAdmissions(state, member);
}

void Dispatch(State& state, Member& member, Request& request) {
  const Call call{member.id(), request.number()};
  const Keep keep = wire::HasEffect(request) ? Keep::kYes : Keep::kNo;
  if (keep == Keep::kYes) KeepReads(state, member);
  const auto answer = [&](const absl::Status& status) {
    Answer(state, {call}, status.ok() ? absl::Cord() : ErrorResult(status),
           keep);
  };
  const auto answer_error = [&](const absl::Status& status) {
    if (!status.ok()) answer(status);
  };
  switch (request.op_case()) {
    case Request::kStore:
      answer_error(HandleStore(state, member, request));
      break;
    case Request::kArrive:
      answer_error(HandleArrive(state, member, request));
      break;
    case Request::kJoin:
    case Request::kRejoin:
      AwaitGeneration(state, member, request);
      if (request.has_give_up() && state.members.contains(call.member) &&
          member.parked.contains(call.number)) {
        GiveUp(state, member, call.number, request.give_up());
      }
      break;
    case Request::kLeave:
      HandleLeave(state, member, request);
      break;
    case Request::kDepart:
      answer(absl::OkStatus());
      MarkDeparting(state, member);
      break;
    case Request::kFail:
      answer(HandleFail(state, member, request));
      break;
    case Request::kExit:
      answer(HandleExit(state, member, request.exit()));
      break;
    case Request::kListMembers: {
      const absl::StatusOr<absl::Cord> table = ListMembers(member, request);
      answer_error(table.status());
      if (table.ok()) Answer(state, {call}, *table, keep);
      break;
    }
    case Request::kRelease: {
      const GroupId id = request.release().group();
      if (id != wire::kWorld &&
          FindPlace(member, request.generation(), id).ok()) {
        FinishPositions(state, member, request.release());
        ReleaseGroup(state, member, id);
      }
      answer(absl::OkStatus());
      break;
    }
    case Request::kDispute:
      answer(HandleDispute(state, member, request));
      break;
    case Request::OP_NOT_SET:
      answer(absl::UnimplementedError(
          "the coordinator does not know this kind of request"));
  }
}

void EvictIfOverdrawn(State& state, MemberId id) {
  Member* member = state.FindMember(id);
  if (member == nullptr) return;
  const size_t open = std::max(member->parked.size() + member->results.size(),
                               member->acknowledged.ranges().size() / 2);
  if (open > wire::kMaxOpenRequests) {
    RemoveDead(state, *member,
               absl::StrCat("left more than ", wire::kMaxOpenRequests,
                            " requests unacknowledged"));
  } else if (member->pinned_bytes > state.options.max_member_bytes) {
    RemoveDead(state, *member,
               absl::StrCat("left more than ",
                            wire::FormatBytes(state.options.max_member_bytes),
                            " of requests and results unacknowledged"));
  }
}

}  // namespace

void BeginBatch(State& state, Link& link, const v1::Batch& batch) {
  const MemberId id = batch.member();
  Member* member = state.FindMember(id);
  if (batch.has_absence()) {
    if (member != nullptr && member->link == &link) {
      HandleAbsence(state, *member,
                    absl::Milliseconds(batch.absence().silent_ms()));
    }
    return;
  }
  if (member == nullptr) {
    const bool joining = batch.instance() == 0 && !batch.requests().empty() &&
                         batch.requests(0).has_join();
    if (!joining || state.tombstones.contains(id)) TurnAway(state, link, batch);
    return;
  }
  if (member->saved.identity() != link.caller.identity) {
    v1::Notice notice;
    *notice.mutable_out() = wire::ToProto(absl::PermissionDeniedError(
        "this member joined with the credential of another user"));
    SendOn(state, link, {{id, 0}}, NoticeResult(std::move(notice)));
    return;
  }
  // A replayed member has no link and attempt 0, so any resume takes it.
  if (batch.has_resume() && batch.resume().attempt() > member->attempt) {
    Resume(state, link, *member, batch.resume());
    member = state.FindMember(id);
  }
  if (member == nullptr || member->link != &link) return;
  if (batch.has_progress()) RecordProgress(state, *member, batch.progress());
  const auto& acks = batch.acks();
  for (int first = 0, last = 0; first < acks.size(); first = ++last) {
    while (last + 1 < acks.size() && acks[last + 1] == acks[last] + 1) ++last;
    Acknowledge(state, id, acks[first], acks[last]);
  }
  EvictIfOverdrawn(state, id);
}

void HandleRequest(State& state, Link& link, const v1::Batch& batch,
                   Request& request) {
  const MemberId id = batch.member();
  const uint64_t number = request.number();
  Member* member = state.FindMember(id);
  if (member == nullptr && request.has_join() && batch.instance() == 0 &&
      !state.tombstones.contains(id)) {
    member = Admit(state, link, id, request);
    if (member != nullptr) member->attempt = batch.resume().attempt();
  }
  if (member == nullptr || member->link != &link ||
      member->acknowledged.Contains(number)) {
    return;
  }
  if (auto kept = member->results.find(number); kept != member->results.end()) {
    Send(state, {{id, number}}, *kept->second);
  } else if (!member->parked.contains(number)) {
    Dispatch(state, *member, request);
    EvictIfOverdrawn(state, id);
  } else if (request.has_give_up()) {
    GiveUp(state, *member, number, request.give_up());
  }
}

}  // namespace muster::core
