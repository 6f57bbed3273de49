#include "server/core/coordinator.h"

#include <algorithm>
#include <utility>

#include "server/core/formation.h"
#include "server/core/liveness.h"
#include "server/core/operators.h"
#include "server/core/records.h"
#include "server/core/requests.h"
#include "server/core/state.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

// A link is not read while this much is waiting to be written to it.
constexpr size_t kPauseBytes = 4 * wire::kMiB;
constexpr size_t kBusyBytes = 16 * wire::kKiB;
constexpr int kRequestsInTurn = 2048;

void SayGoodbye(State& state, Link& link, const absl::Status& reason) {
  v1::ServerFrame frame;
  *frame.mutable_goodbye() = wire::ToProto(reason);
  link.outbox.Push(frame.SerializeAsCord());
  link.closing = true;
  state.MarkChanged(link);
}

uint32_t Milliseconds(absl::Duration duration) {
  return static_cast<uint32_t>(absl::ToInt64Milliseconds(duration));
}

absl::Status Greet(const Options& options, Link& link) {
  MUSTER_RETURN_IF_ERROR(wire::CheckHello(link.frame));
  v1::ServerFrame frame;
  v1::ServerHello& hello = *frame.mutable_hello();
  hello.set_version(wire::kProtocolVersion);
  hello.set_heartbeat_ms(Milliseconds(options.heartbeat));
  hello.set_silence_ms(Milliseconds(options.silence));
  hello.set_reopen_ms(Milliseconds(options.reopen));
  hello.set_embedded(options.embedded);
  link.outbox.Push(frame.SerializeAsCord());
  link.greeted = true;
  return absl::OkStatus();
}

absl::Status Accept(const State& state, Link& link, const absl::Cord& bytes) {
  const Options& options = state.options;
  MUSTER_RETURN_IF_ERROR(link.inbox.Decode(bytes, link.frame));
  if (!link.greeted) MUSTER_RETURN_IF_ERROR(Greet(options, link));
  for (const v1::Batch& batch : link.frame.batches()) {
    MUSTER_RETURN_IF_ERROR(wire::CheckBatch(batch));
  }
  // On a slow link, a client's pings wait behind what it has sent before.
  link.heard_since_told += bytes.size();
  const bool busy = link.heard_since_told >= kBusyBytes &&
                    state.now >= link.last_told + options.heartbeat;
  if (link.frame.ping() || busy) {
    absl::Cord pong;
    wire::AppendNumber(pong, v1::ServerFrame::kPongFieldNumber, 1);
    link.outbox.Push(std::move(pong));
  }
  return absl::OkStatus();
}

}  // namespace

Coordinator::Coordinator(const Options& options, Records journal)
    : state_(std::make_unique<State>(options)) {
  State& state = *state_;
  for (Record& record : journal) Apply(state, record);
  PardonAll(state);
  for (auto& [name, job] : state.jobs) {
    for (const auto& [order, member] : job.members) AwaitReturn(state, *member);
    state.MarkChanged(job);
    state.Log(job, v1::Event::KIND_RESUMED,
              absl::StrCat("job ", wire::Quote(name),
                           " was taken up from the journal"));
  }
  SettleJobs(state);
}

Coordinator::~Coordinator() = default;

void Coordinator::Advance(Instant now) {
  State& state = *state_;
  const absl::Duration gap =
      std::max(now - std::exchange(last_advance_, now), absl::ZeroDuration());
  if (gap > state.options.heartbeat) {
    Pardon();
    return;
  }
  const Instant until = state.now + gap;
  while (state.timers.next() <= until) {
    state.now = std::max(state.now, state.timers.next());
    state.timers.RunNext();
    SettleJobs(state);
  }
  state.now = until;
}

Instant Coordinator::NextAdvance() const {
  return last_advance_ + std::min(state_->timers.next() - state_->now,
                                  state_->options.heartbeat / 4);
}

void Coordinator::Pardon() { PardonAll(*state_); }

Coordinator::LinkId Coordinator::Open(Caller caller) {
  const LinkId id = ++state_->last_link;
  Link& link = state_->links[id];
  link.id = id;
  link.caller = std::move(caller);
  link.last_heard = state_->now;
  WatchLink(*state_, link);
  return id;
}

void Coordinator::Close(LinkId id) {
  HandleClosure(*state_, state_->links.at(id));
  state_->links.erase(id);
  SettleJobs(*state_);
}

Coordinator::Input Coordinator::InputOf(LinkId id) const {
  const Link& link = state_->links.at(id);
  if (link.closing) return Input::kClose;
  if (link.outbox.bytes() > kPauseBytes) return Input::kPaused;
  return link.batch < link.frame.batches_size() ? Input::kWork : Input::kRead;
}

void Coordinator::Receive(LinkId id, const absl::Cord& frame) {
  Link& link = state_->links.at(id);
  if (link.closing) return;
  link.last_heard = state_->now;
  link.batch = 0;
  link.request = -1;
  if (absl::Status error = Accept(*state_, link, frame); !error.ok()) {
    SayGoodbye(*state_, link, error);
    return;
  }
  Work(id);
}

void Coordinator::Work(LinkId id) {
  State& state = *state_;
  Link& link = state.links.at(id);
  state.MarkChanged(link);
  for (int turn = 0; turn < kRequestsInTurn && InputOf(id) == Input::kWork;
       ++turn) {
    v1::Batch& batch = *link.frame.mutable_batches(link.batch);
    if (link.request < 0) {
      BeginBatch(state, link, batch);
    } else {
      HandleRequest(state, link, batch, *batch.mutable_requests(link.request));
    }
    SettleJobs(state);
    if (++link.request == batch.requests_size()) {
      ++link.batch;
      link.request = -1;
    }
  }
  if (link.batch == link.frame.batches_size()) link.frame = {};
}

absl::Cord Coordinator::TakeFrame(LinkId id) {
  Link& link = state_->links.at(id);
  // Heartbeats are not read during a pause, so taking replies stands for them.
  if (link.outbox.bytes() > kPauseBytes) link.last_heard = state_->now;
  link.last_told = state_->now;
  link.heard_since_told = 0;
  return link.outbox.TakeFrame();
}

bool Coordinator::HasFrame(LinkId id) const {
  return !state_->links.at(id).outbox.empty();
}

void Coordinator::Stop(const absl::Status& reason) {
  for (auto& [id, link] : state_->links) {
    SayGoodbye(*state_, link, reason);
  }
}

std::vector<Coordinator::LinkId> Coordinator::TakeChangedLinks() {
  std::vector<LinkId> ids = std::exchange(state_->changed_links, {});
  std::erase_if(ids, [&](LinkId id) {
    auto it = state_->links.find(id);
    if (it == state_->links.end()) return true;
    it->second.listed = false;
    return false;
  });
  return ids;
}

Coordinator::Records Coordinator::TakeRecords() {
  state_->must_commit = false;
  return std::exchange(state_->records, {});
}

bool Coordinator::MustCommit() const {
  constexpr size_t kMostDeferred = 4096;
  return state_->must_commit || state_->records.size() > kMostDeferred;
}

std::vector<v1::Event> Coordinator::TakeEvents() {
  return std::exchange(state_->events, {});
}

Coordinator::Records Coordinator::Snapshot() const {
  return core::Snapshot(*state_);
}

bool Coordinator::HasRanks() const {
  return std::ranges::any_of(
      state_->jobs, [](const auto& entry) { return entry.second.seated > 0; });
}

absl::StatusOr<v1::OperatorResponse> Coordinator::Operate(
    const v1::OperatorRequest& request, const Caller& caller) {
  auto response = HandleOperator(*state_, caller, request);
  SettleJobs(*state_);
  return response;
}

}  // namespace muster::core
