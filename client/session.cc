#include "client/session.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::StrCat;
using v1::Request;

// Half of what the coordinator tolerates.
constexpr size_t kWindow = wire::kMaxOpenRequests / 2;
constexpr size_t kWindowBytes = wire::kGiB;
// Leaves a frame room for the head of a batch.
constexpr size_t kLargestInBatch = wire::kMaxFrame / 4;
// A result this large is acknowledged at once, so that it can be freed.
constexpr size_t kLargeResult = 64 * wire::kKiB;

constexpr int kUnansweredPings = 3;
// How long a request that has given up waits for a link to come back.
constexpr absl::Duration kGrace = absl::Seconds(2);
constexpr absl::Duration kComplaintInterval = absl::Seconds(3);

v1::Result ErrorResult(const absl::Status& error) {
  v1::Result result;
  *result.mutable_error() = wire::ToProto(error);
  return result;
}

}  // namespace

absl::Duration DialPatience(const v1::ServerHello& hello, bool opened,
                            int failures) {
  constexpr int kMostDoublings = 3;
  const bool first = hello.version() == 0;
  const absl::Duration least =
      std::max(absl::Milliseconds(first ? 2000 : 2 * hello.heartbeat_ms()),
               absl::Seconds(1));
  if (!opened) return least;
  // A first dial may be one of thousands; a later one is a race against the
  // silence timeout.
  return least * (1 << (first ? kMostDoublings
                              : std::min(failures / 2, kMostDoublings)));
}

Session::Encoded::Encoded(Request request)
    : whole(request.SerializeAsString()),
      bare(whole),
      generation(request.generation()),
      op(request.op_case()),
      has_effect(wire::HasEffect(request)),
      must_flush(request.has_arrive() ||
                 (has_effect && request.has_store() &&
                  request.store().kind() != v1::StoreOp::KIND_POP)) {
  if (whole.size() <= wire::kKiB) return;
  if (request.has_arrive()) request.mutable_arrive()->clear_values();
  if (request.has_store()) request.mutable_store()->clear_values();
  if (request.has_store()) request.mutable_store()->clear_keys();
  bare = request.SerializeAsString();
}

Session::Session(uint64_t member, std::string address)
    : member_(member), address_(std::move(address)), jitter_(member) {}

absl::Duration Session::heartbeat() const {
  return hello_.heartbeat_ms() == 0 ? absl::Seconds(1)
                                    : absl::Milliseconds(hello_.heartbeat_ms());
}

uint64_t Session::Submit(Encoded request, absl::Duration timeout, uint64_t lane,
                         Instant now, Done done) {
  const uint64_t number = next_number_++;
  if (!ended_.ok()) {
    events_.push_back({std::move(done), ErrorResult(ended_)});
    return number;
  }
  unflushed_ += request.must_flush ? 1 : 0;
  auto it = pending_.emplace_hint(
      pending_.end(), number,
      Pending{std::move(request), std::move(done), lane, now, now + timeout});
  deadlines_.emplace(it->second.deadline, number);
  if (auto held = lanes_.find(lane); held != lanes_.end()) {
    held->second.held.push_back(number);
  } else {
    Enqueue(number, it->second);
  }
  return number;
}

void Session::Enqueue(uint64_t number, const Pending& pending) {
  unsent_.insert(unsent_.end(), number);
  if (pending.request.op == Request::kStore && pending.request.must_flush &&
      pending.request.whole.size() > kLargestInBatch) {
    lanes_[pending.lane].oversize = number;
  }
}

void Session::Unhold(uint64_t lane) {
  Lane& state = lanes_.at(lane);
  while (!state.corked && state.oversize == 0) {
    if (state.held.empty()) {
      lanes_.erase(lane);
      return;
    }
    auto it = pending_.find(state.held.front());
    state.held.pop_front();
    if (it != pending_.end() && !it->second.give_up) {
      Enqueue(it->first, it->second);
    }
  }
}

void Session::Cork(uint64_t lane, bool corked) {
  lanes_[lane].corked = corked;
  Unhold(lane);
}

void Session::Cancel(uint64_t number, Instant now) {
  auto it = pending_.find(number);
  if (it != pending_.end() && !it->second.give_up) GiveUp(it, false, now);
}

void Session::Renew(uint64_t number, Instant now) {
  auto it = pending_.find(number);
  if (it == pending_.end() || it->second.give_up) return;
  SetDeadline(it, now + (it->second.deadline - it->second.start));
  it->second.start = now;
}

void Session::Report(v1::Progress progress) {
  if (progress_) {
    progress.set_waited_us(progress.waited_us() + progress_->waited_us());
  }
  progress_ = std::move(progress);
}

void Session::SetDeadline(PendingIt it, Instant deadline) {
  deadlines_.erase({it->second.deadline, it->first});
  it->second.deadline = deadline;
  deadlines_.emplace(deadline, it->first);
}

void Session::GiveUp(PendingIt it, bool timed_out, Instant now) {
  Pending& pending = it->second;
  v1::GiveUp& give_up = pending.give_up.emplace();
  give_up.set_timed_out(timed_out);
  give_up.set_waited_ms(absl::ToInt64Milliseconds(std::max(
      std::min(now, pending.deadline) - pending.start, absl::ZeroDuration())));
  unsent_give_ups_.insert(it->first);
  // A coordinator that was never reached has nothing to say about the request.
  const bool hopeless = !pending.ever_sent && state_ != LinkState::kUp;
  SetDeadline(it, hopeless ? now : now + kGrace);
}

std::string Session::Unreachable() const {
  // A relay has said so already, with an address that means more than its own.
  if (last_error_.starts_with(wire::kCannotReach)) return last_error_;
  return StrCat(wire::kCannotReach, address_, ": ",
                last_error_.empty()
                    ? "no answer from name resolution or from the host"
                    : last_error_);
}

void Session::Abandon(PendingIt it, Instant now) {
  const Pending& pending = it->second;
  const Encoded& request = pending.request;
  if (request.op == Request::kJoin || request.op == Request::kRejoin) {
    End(absl::UnavailableError(Unreachable()));
    return;
  }
  const bool is_round = request.op == Request::kArrive;
  const absl::Status error = absl::UnavailableError(
      StrCat(is_round || (request.has_effect && pending.ever_sent)
                 ? kOutcomeUnknown
                 : "the call had no effect: ",
             Unreachable()));
  if (is_round) {
    // The others may have passed the round, so this member cannot go on in the
    // generation, and they must hear of that when the link is back.
    Request fail;
    fail.set_generation(request.generation);
    fail.mutable_fail()->set_group(wire::kWorld);
    *fail.mutable_fail()->mutable_error() = wire::ToProto(error);
    Submit(Encoded(fail), kNever, 0, now, [](v1::Result&) {});
    v1::Notice& notice = *events_.emplace_back().result.mutable_notice();
    notice.set_generation(request.generation);
    notice.set_group(wire::kWorld);
    *notice.mutable_failed() = fail.fail().error();
  }
  Finish(it, ErrorResult(error));
}

void Session::Finish(PendingIt it, v1::Result result) {
  const uint64_t number = it->first;
  Pending pending = std::move(pending_.extract(it).mapped());
  deadlines_.erase({pending.deadline, number});
  unsent_.erase(number);
  unsent_give_ups_.erase(number);
  unflushed_ -= pending.request.must_flush ? 1 : 0;
  if (pending.in_flight) {
    --in_flight_;
    in_flight_bytes_ -= pending.request.whole.size();
  }
  acks_.push_back(number);
  events_.push_back({std::move(pending.done), std::move(result)});
  if (auto lane = lanes_.find(pending.lane);
      lane != lanes_.end() && lane->second.oversize == number) {
    lane->second.oversize = 0;
    Unhold(pending.lane);
  }
}

void Session::End(const absl::Status& cause) { Finish(cause, /*out=*/false); }

void Session::Finish(const absl::Status& cause, bool out) {
  if (!ended_.ok()) return;
  ended_ =
      cause.ok() ? absl::UnknownError("the coordinator gave no cause") : cause;
  // Ahead of the calls that it ends, so that their callers find it known.
  auto place = events_.end();
  while (place != events_.begin() &&
         std::prev(place)->result.error().message() == ended_.message()) {
    --place;
  }
  v1::Notice& notice = *events_.emplace(place)->result.mutable_notice();
  *(out ? notice.mutable_out() : notice.mutable_forgotten()) =
      wire::ToProto(ended_);
  // A result may have been lost, and a timeout's code would deny that.
  const absl::Status unknown(
      absl::IsDeadlineExceeded(ended_) || absl::IsCancelled(ended_)
          ? absl::StatusCode::kFailedPrecondition
          : ended_.code(),
      StrCat(kOutcomeUnknown, ended_.message()));
  while (!pending_.empty()) {
    const Pending& first = pending_.begin()->second;
    const Request::OpCase op = first.request.op;
    const bool in_doubt = first.ever_sent && first.request.has_effect &&
                          (op == Request::kStore || op == Request::kArrive);
    Finish(pending_.begin(), ErrorResult(in_doubt ? unknown : ended_));
  }
}

Session::Wish Session::Advance(Instant now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    auto it = pending_.find(deadlines_.begin()->second);
    if (!it->second.give_up) {
      GiveUp(it, true, now);
    } else if (state_ == LinkState::kUp && unanswered_ <= kUnansweredPings) {
      // A live link will bring the answer, and a dead one is soon hung up.
      SetDeadline(it, now + heartbeat());
    } else {
      Abandon(it, now);
    }
  }
  if (attempt_ == 0) {
    down_since_ = now;
    next_complaint_ = now + kComplaintInterval;
  }
  if (hello_.embedded() &&
      now >= down_since_ + absl::Milliseconds(hello_.silence_ms()) / 2) {
    End(absl::UnavailableError(
        "the coordinator inside `muster run` is gone, and cannot come back; to "
        "outlive a launcher, a job needs `muster serve`"));
  }
  if (ended_.ok() && now >= next_complaint_) {
    // Each complaint waits as long again as the outage has lasted, within
    // reason.
    next_complaint_ = now + std::clamp((now - down_since_) / 4,
                                       kComplaintInterval, absl::Minutes(1));
    events_.emplace_back().result.mutable_notice()->set_waiting(
        StrCat(Unreachable(), "; still trying"));
  }
  return WatchLink(now);
}

Session::Wish Session::WatchLink(Instant now) {
  if (state_ == LinkState::kHangingUp) return Wish::kNothing;
  if (state_ == LinkState::kDown) {
    if (!ended_.ok() || now < next_link_event_) return Wish::kNothing;
    Dial(now);
    return Wish::kDial;
  }
  bool dead = !ended_.ok() || now >= next_link_event_;
  if (now >= next_heartbeat_) {
    // Counting pings, not time, keeps a pause of this process from looking like
    // the coordinator's silence.
    next_heartbeat_ = now + heartbeat();
    must_ping_ = !std::exchange(heard_, false);
    // A request that has just left serves as this heartbeat.
    must_send_ = must_send_ || must_ping_ || progress_ ||
                 now > last_sent_ + heartbeat() / 2;
    unanswered_ = must_ping_ ? unanswered_ + 1 : 0;
    if (unanswered_ > kUnansweredPings) {
      last_error_ = "it has stopped answering";
      // The launcher's socket closes if it dies, so its silence is only a
      // pause.
      dead = dead || !hello_.embedded();
    }
  }
  if (!dead) return Wish::kNothing;
  state_ = LinkState::kHangingUp;
  next_link_event_ = next_heartbeat_ = kNever;
  return Wish::kHangUp;
}

Instant Session::NextAdvance() const {
  if (!ended_.ok()) {
    const bool open =
        state_ == LinkState::kDialling || state_ == LinkState::kUp;
    return open ? -kNever : kNever;
  }
  return std::min({deadlines_.empty() ? kNever : deadlines_.begin()->first,
                   next_link_event_, next_heartbeat_, next_complaint_});
}

void Session::Dial(Instant now) {
  state_ = LinkState::kDialling;
  next_link_event_ =
      now + DialPatience(hello_, /*opened=*/false, failed_dials_);
  ++attempt_;
  inbox_ = {};
  outbox_ = {};
  must_greet_ = true;
  for (auto& [number, pending] : pending_) {
    if (pending.give_up) {
      unsent_.erase(number);
      unsent_give_ups_.insert(number);
    } else if (pending.in_flight) {
      unsent_.insert(number);
    }
    pending.in_flight = false;
  }
  in_flight_ = in_flight_bytes_ = 0;
}

void Session::Opened(Instant now) {
  if (state_ != LinkState::kDialling) return;
  next_link_event_ = now + DialPatience(hello_, /*opened=*/true, failed_dials_);
}

void Session::Closed(const absl::Status& cause, Instant now) {
  constexpr int kMostDoublings = 6;
  constexpr int kRebuffs = 10;
  rebuffs_ = absl::IsPermissionDenied(cause) && hello_.version() == 0
                 ? rebuffs_ + 1
                 : 0;
  if (absl::IsUnauthenticated(cause) || rebuffs_ == kRebuffs) {
    End(absl::UnauthenticatedError(cause.message()));
  }
  if (state_ != LinkState::kHangingUp && !std::exchange(told_why_, false)) {
    last_error_ = cause.message();
  }
  if (down_since_ == kNever) {
    down_since_ = now;
    next_complaint_ = now + kComplaintInterval;
  }
  // From 10 ms to half a heartbeat, less up to half of that at random.
  const absl::Duration backoff = std::min(
      absl::Milliseconds(10) * (1 << std::min(failed_dials_++, kMostDoublings)),
      heartbeat() / 2);
  next_link_event_ =
      now + backoff * std::uniform_real_distribution(0.5, 1.0)(jitter_);
  next_heartbeat_ = kNever;
  state_ = LinkState::kDown;
}

void Session::Receive(const absl::Cord& bytes, Instant now) {
  v1::ServerFrame frame;
  if (absl::Status error = inbox_.Decode(bytes, frame); !error.ok()) {
    End(wire::Annotate("the coordinator broke the protocol: ", error));
    return;
  }
  heard_ = true;
  if (frame.has_hello() && state_ == LinkState::kDialling) {
    hello_ = frame.hello();
    state_ = LinkState::kUp;
    failed_dials_ = unanswered_ = 0;
    last_error_.clear();
    next_link_event_ = down_since_ = next_complaint_ = kNever;
    next_heartbeat_ = now + heartbeat();
  }
  result_bytes_ += bytes.size();
  if (!frame.replies().empty() &&
      std::exchange(result_bytes_, 0) >= kLargeResult) {
    must_send_ = true;
  }
  for (v1::Reply& reply : *frame.mutable_replies()) {
    // The link has one member, but it may be named for several requests.
    const int count = std::min(reply.members_size(), reply.numbers_size());
    for (int i = 0; i < count && ended_.ok(); ++i) {
      if (reply.members(i) != member_) continue;
      if (i + 1 < count) {
        Deliver(reply.numbers(i), reply.result());
      } else {
        Deliver(reply.numbers(i), std::move(*reply.mutable_result()));
      }
    }
  }
  told_why_ = !frame.away().empty();
  if (told_why_) last_error_ = frame.away();
  if (frame.has_goodbye()) End(wire::FromProto(frame.goodbye()));
}

void Session::Deliver(uint64_t number, v1::Result result) {
  if (auto it = pending_.find(number); it != pending_.end()) {
    if (result.has_welcome()) instance_ = result.welcome().instance();
    if (it->second.request.has_effect) answered_ = number;
    Finish(it, std::move(result));
  } else if (result.notice().has_out()) {
    Finish(wire::FromProto(result.notice().out()), /*out=*/true);
  } else if (result.notice().has_forgotten()) {
    End(wire::FromProto(result.notice().forgotten()));
  } else if (result.has_notice()) {
    events_.push_back({nullptr, std::move(result)});
  }
}

absl::Cord Session::BatchHead(bool with_news) {
  v1::Batch batch;
  batch.set_member(member_);
  batch.set_instance(instance_);
  if (!with_news) return batch.SerializeAsCord();
  if (must_greet_) {
    v1::Resume& resume = *batch.mutable_resume();
    resume.set_attempt(attempt_);
    resume.set_answered(answered_);
    auto it = pending_.begin();
    for (; it != pending_.end() && resume.open().size() < int{kWindow}; ++it) {
      resume.add_open(it->first);
    }
    resume.set_next(it == pending_.end() ? next_number_ : it->first);
    // What was acknowledged on the last link may have been lost with it.
    for (uint64_t number = resume.next(); it != pending_.end(); ++number) {
      if (number == it->first) {
        ++it;
      } else {
        acks_.push_back(number);
      }
    }
  }
  const size_t count = std::min(acks_.size(), kWindow);
  batch.mutable_acks()->Add(acks_.end() - static_cast<int>(count), acks_.end());
  acks_.resize(acks_.size() - count);
  if (progress_) *batch.mutable_progress() = *std::exchange(progress_, {});
  return batch.SerializeAsCord();
}

void Session::FillOutbox() {
  const auto as_frame = [](const absl::Cord& batch) {
    absl::Cord frame;
    wire::AppendField(frame, v1::ClientFrame::kBatchesFieldNumber, batch);
    return frame;
  };
  absl::Cord requests;
  std::vector<absl::Cord> large;
  const auto add = [&](uint64_t number, absl::Cord request) {
    wire::AppendNumber(request, Request::kNumberFieldNumber, number);
    absl::Cord& batch = request.size() > kLargestInBatch
                            ? large.emplace_back(BatchHead(false))
                            : requests;
    wire::AppendField(batch, v1::Batch::kRequestsFieldNumber, request);
  };
  const auto has_room = [&] {
    return large.empty() && requests.size() < kLargestInBatch;
  };
  while (!unsent_.empty() && has_room() && in_flight_ < kWindow &&
         in_flight_bytes_ < kWindowBytes) {
    const uint64_t number = *unsent_.begin();
    unsent_.erase(unsent_.begin());
    Pending& pending = pending_.at(number);
    pending.in_flight = pending.ever_sent = true;
    last_sent_ = pending.start;
    ++in_flight_;
    in_flight_bytes_ += pending.request.whole.size();
    add(number, pending.request.whole);
  }
  while (!unsent_give_ups_.empty() && has_room()) {
    const uint64_t number = *unsent_give_ups_.begin();
    unsent_give_ups_.erase(unsent_give_ups_.begin());
    unsent_.erase(number);
    Pending& pending = pending_.at(number);
    pending.ever_sent = true;
    absl::Cord request = pending.request.bare;
    wire::AppendField(request, Request::kGiveUpFieldNumber,
                      pending.give_up->SerializeAsCord());
    add(number, std::move(request));
  }
  if (requests.empty() && large.empty() && !must_send_ && !must_greet_) return;

  v1::ClientFrame frame;
  if (must_greet_) frame.mutable_hello()->set_version(wire::kProtocolVersion);
  frame.set_ping(std::exchange(must_ping_, false));
  absl::Cord batch = BatchHead(true);
  batch.Append(std::move(requests));
  // On its own, as a hello cannot go in chunks.
  outbox_.Push(frame.SerializeAsCord());
  outbox_.Push(as_frame(batch));
  for (const absl::Cord& each : large) outbox_.Push(as_frame(each));
  must_greet_ = false;
  must_send_ = !acks_.empty();
}

absl::Cord Session::TakeFrame() {
  if (!ended_.ok()) return {};
  FillOutbox();
  return outbox_.TakeFrame();
}

}  // namespace muster::internal
