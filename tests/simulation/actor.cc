#include "tests/simulation/actor.h"

#include "wire/limits.h"

namespace muster::simulation {
namespace {

using v1::StoreOp;

// After its deadline a call may wait for a link to be found dead, or to drain.
constexpr absl::Duration kOverrun = absl::Seconds(15);

}  // namespace

Actor::Actor(uint64_t id, const v1::JobConfig& config, Dice& dice,
             Referee& referee)
    : id_(id),
      config_(config),
      dice_(dice),
      referee_(referee),
      session_(id, "simulated") {}

void Actor::Call(v1::Request request, absl::Duration timeout) {
  request.set_generation(place_.generation());
  const int64_t floor = referee_.Asked(request, place_);
  const auto number = std::make_shared<uint64_t>();
  *number = session_.Submit(
      internal::Session::Encoded(request), timeout, dice_.Below(2), now_,
      [this, request, floor, number, place = place_](v1::Result& result) {
        referee_.Require(due_.erase(*number) == 1, "4: a call ended twice");
        referee_.Answered(id_, request, place, floor, result);
        if (result.has_welcome()) {
          place_ = result.welcome();
          rounds_ = 0;
          ranked_ = true;
          joining_ = must_rejoin_ = in_round_ = false;
        } else if (request.has_join() || request.has_rejoin()) {
          session_.End(absl::CancelledError("this member could not join"));
        } else if (request.has_arrive() &&
                   request.generation() == place_.generation()) {
          in_round_ = false;
          careful_rounds_ += careful_ && !result.has_error() ? 1 : 0;
          must_rejoin_ = must_rejoin_ || result.step().reform() ||
                         result.error().code() ==
                             static_cast<uint32_t>(absl::StatusCode::kAborted);
        }
      });
  due_[*number] = now_ + timeout + kOverrun;
  if (!careful_ && ranked_ && dice_.OneIn(25)) session_.Cancel(*number, now_);
}

void Actor::EnterRound() {
  v1::Request request;
  v1::Arrive& arrive = *request.mutable_arrive();
  arrive.set_group(wire::kWorld);
  arrive.set_index(rounds_++);
  if (arrive.index() % 2 == 0) {
    arrive.set_kind(v1::Arrive::KIND_ALL_GATHER);
    arrive.add_values(
        Referee::Tag(place_.generation(), static_cast<int>(place_.rank())));
  } else {
    arrive.set_kind(v1::Arrive::KIND_STEP);
    arrive.set_veto(dice_.OneIn(8));
  }
  if (!careful_ && dice_.OneIn(40)) arrive.set_label("mistake");
  in_round_ = true;
  Call(request, !careful_ && dice_.OneIn(6) ? dice_.UpTo(absl::Seconds(1))
                                            : absl::Seconds(20));
}

void Actor::UseStore() {
  constexpr StoreOp::Kind kKinds[] = {StoreOp::KIND_ADD,  StoreOp::KIND_APPEND,
                                      StoreOp::KIND_PUSH, StoreOp::KIND_POP,
                                      StoreOp::KIND_SET,  StoreOp::KIND_GET};
  v1::Request request;
  StoreOp& op = *request.mutable_store();
  op.set_kind(kKinds[dice_.Below(std::size(kKinds))]);
  std::string token = absl::StrCat("@", id_, ".", ++tokens_, " ");
  if (op.kind() == StoreOp::KIND_ADD) {
    op.add_keys("counter");
    op.set_amount(1);
  } else if (op.kind() == StoreOp::KIND_APPEND) {
    op.add_keys("log");
    op.add_values(token);
  } else if (op.kind() == StoreOp::KIND_PUSH ||
             op.kind() == StoreOp::KIND_POP) {
    op.add_keys("queue");
    if (dice_.OneIn(400)) token.append(wire::kMaxFrame, ' ');
    if (dice_.OneIn(200)) token.append(wire::kNetworkFrame, ' ');
    if (op.kind() == StoreOp::KIND_PUSH) op.add_values(token);
  } else {
    op.set_group(wire::kWorld);
    op.add_keys("tag");
    op.set_ephemeral(dice_.OneIn(2));
    if (op.kind() == StoreOp::KIND_SET) {
      op.add_values(Referee::Tag(place_.generation(), 0));
    }
  }
  Call(request, dice_.UpTo(absl::Seconds(3)));
}

void Actor::Act(Instant now, bool careful) {
  // Time in which this process was paused does not count against a deadline.
  if (now - now_ > absl::Milliseconds(100)) {
    for (auto& [number, due] : due_) due += now - now_;
  }
  now_ = now;
  careful_ = careful;
  for (internal::Session::Event& event : session_.TakeEvents()) {
    const v1::Notice& notice = event.result.notice();
    if (event.done) event.done(event.result);
    if (notice.has_failed() && notice.generation() == place_.generation()) {
      must_rejoin_ = true;
    }
  }
  if (now < next_act_) return;
  next_act_ = now + dice_.UpTo(absl::Milliseconds(careful ? 2000 : 400));
  for (const auto& [number, due] : due_) {
    referee_.Require(now < due, "1: a call hangs");
  }
  if (joining_ || !session_.ended().ok()) return;

  v1::Request request;
  if (place_.generation() == 0) {
    request.mutable_join()->set_job("job");
    request.mutable_join()->set_host(absl::StrCat("host", id_ % 4));
    *request.mutable_join()->mutable_config() = config_;
  } else if (must_rejoin_ || (!careful && dice_.OneIn(300))) {
    request.mutable_rejoin();
  } else {
    !in_round_ && (careful || dice_.OneIn(2)) ? EnterRound() : UseStore();
    return;
  }
  joining_ = true;
  ranked_ = false;
  Call(request, absl::Seconds(!careful && dice_.OneIn(10) ? 3 : 300));
}

}  // namespace muster::simulation
