#include "agent/relay.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "agent/parties.h"
#include "muster/relay/v1/relay.pb.h"
#include "transport/grpc_carrier.h"
#include "transport/unix_carrier.h"
#include "wire/condition.h"
#include "wire/error.h"
#include "wire/frames.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

using v1::ClientFrame;
using v1::ServerFrame;

// A client is not read while this much waits for it, or for the coordinator.
constexpr size_t kPauseBytes = 4 * wire::kMiB;
// How long an arrival at a round waits for the host's others.
constexpr absl::Duration kHold = absl::Milliseconds(10);
// Silence is counted in ticks, so that a pause of this process is none.
constexpr int kTicksInHeartbeat = 4;
// Two of silence before the first ping, and three that are unanswered.
constexpr int kUnansweredHeartbeats = 5;

// One end of a link. `link` is null if there is none.
struct End {
  void Flush() {
    while (!writing && !outbox.empty()) {
      writing = !link->Write(outbox.TakeFrame());
    }
  }
  void Read() {
    if (!std::exchange(reading, true)) link->Read();
  }
  bool congested() const { return outbox.bytes() > kPauseBytes; }

  transport::Link* link = nullptr;
  wire::Inbox inbox;
  wire::Outbox outbox;
  bool writing = true;  // Until the link has opened.
  bool reading = false;
  bool opened = false;
  bool greeted = false;
  bool closing = false;
  int silent_ticks = 0;
};

class Switch final : public Relay {
 public:
  explicit Switch(internal::Address coordinator)
      : coordinator_(std::move(coordinator)),
        dialer_(coordinator_.endpoints[0].is_unix()
                    ? transport::NewUnixDialer()
                    : transport::NewGrpcDialer(coordinator_.security)) {}

  ~Switch() override {
    listener_.reset();
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
      if (up_.link != nullptr) up_.link->Close();
    }
    changed_.NotifyAll();
    clock_.join();
    dialer_.reset();
  }

  absl::Status Listen(bool shared) {
    MUSTER_ASSIGN_OR_RETURN(listener_, transport::ListenUnix(
                                           NewLocalEndpoint(),
                                           [this](transport::Link* link) {
                                             return std::make_unique<Client>(
                                                 *this, link);
                                           },
                                           shared));
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return listener_->endpoint(); }

 private:
  struct Client final : transport::LinkHandler, End {
    Client(Switch& owner, transport::Link* opened) : owner(owner) {
      link = opened;
      outbox = wire::Outbox(wire::kMaxFrame);
      const std::scoped_lock lock(owner.mutex_);
      owner.Accept(*this);
    }
    void OnWritable() override {
      const std::scoped_lock lock(owner.mutex_);
      writing = false;
      // Heartbeats are not read during a pause, so taking replies stands for
      // them.
      if (congested()) silent_ticks = 0;
      owner.Serve(*this);
    }
    void OnFrame(absl::Cord frame) override {
      const std::scoped_lock lock(owner.mutex_);
      reading = false;
      silent_ticks = 0;
      if (!closing) owner.Forward(*this, frame);
      owner.Serve(*this);
    }
    void OnClosed(const absl::Status&) override {
      const std::scoped_lock lock(owner.mutex_);
      owner.Forget(*this);
    }

    Switch& owner;
    std::set<uint64_t> members;
  };

  struct Upstream final : transport::LinkHandler {
    explicit Upstream(Switch& owner) : owner(owner) {}
    void OnWritable() override {
      const std::scoped_lock lock(owner.mutex_);
      const bool was_congested = owner.up_.congested();
      owner.up_.writing = false;
      if (!std::exchange(owner.up_.opened, true)) owner.up_.silent_ticks = 0;
      owner.up_.Read();
      if (owner.hold_until_ == kNever) owner.up_.Flush();
      if (was_congested) owner.ServeAll();
    }
    void OnFrame(absl::Cord frame) override {
      const std::scoped_lock lock(owner.mutex_);
      owner.up_.reading = false;
      owner.up_.silent_ticks = 0;
      owner.Distribute(frame);
      owner.up_.Read();
    }
    void OnClosed(const absl::Status& cause) override {
      const std::scoped_lock lock(owner.mutex_);
      owner.Lose(cause);
    }

    Switch& owner;
  };

  // The link that a member has dialled last.
  struct Seat {
    Client* client = nullptr;
    uint64_t attempt = 0;
  };

  const wire::Endpoint& target() const {
    return coordinator_.endpoints[endpoint_ % coordinator_.endpoints.size()];
  }

  absl::Duration tick() const {
    return absl::Milliseconds(
               hello_.heartbeat_ms() == 0 ? 1000 : hello_.heartbeat_ms()) /
           kTicksInHeartbeat;
  }

  // The clients' backoff paces the dials, but they must not add up.
  void Accept(Client& client) {
    clients_.insert(&client);
    ++ungreeted_;
    if (up_.link != nullptr) return;
    if (MonotonicNow() < next_dial_) {
      Dismiss(client, farewell_);
      return;
    }
    ClientFrame frame;
    frame.mutable_hello()->set_version(wire::kProtocolVersion);
    up_.outbox.Push(frame.SerializeAsCord());
    up_.link = dialer_->Dial(target(), std::make_unique<Upstream>(*this));
  }

  static void Dismiss(Client& client, const ServerFrame& last_words) {
    if (std::exchange(client.closing, true)) return;
    client.outbox.Push(last_words.SerializeAsCord());
    client.silent_ticks = 0;
  }

  static ServerFrame Goodbye(const absl::Status& cause) {
    ServerFrame frame;
    *frame.mutable_goodbye() = wire::ToProto(cause);
    return frame;
  }

  void Serve(Client& client) const {
    client.Flush();
    if (client.closing) {
      if (!client.writing) client.link->Close();
    } else if (up_.greeted && !up_.congested() && !client.congested()) {
      client.Read();
    }
  }

  void ServeAll() {
    for (Client* client : clients_) Serve(*client);
  }

  void Forward(Client& client, const absl::Cord& bytes) {
    ClientFrame frame;
    absl::Status error = client.inbox.Decode(bytes, frame);
    if (error.ok() && !client.greeted) error = wire::CheckHello(frame);
    for (const v1::Batch& batch : frame.batches()) {
      // The coordinator would close the link of the whole host.
      if (error.ok()) error = wire::CheckBatch(batch);
    }
    if (!error.ok()) {
      Dismiss(client, Goodbye(error));
      return;
    }
    ServerFrame answer;
    answer.set_pong(frame.ping());
    if (!std::exchange(client.greeted, true)) {
      *answer.mutable_hello() = hello_;
      --ungreeted_;
    }
    if (answer.ByteSizeLong() > 0) client.outbox.Push(answer.SerializeAsCord());
    for (const v1::Batch& batch : frame.batches()) Forward(client, batch);
  }

  void Forward(Client& client, const v1::Batch& batch) {
    Seat& seat = seats_[batch.member()];
    if (seat.client == nullptr || batch.resume().attempt() > seat.attempt) {
      seat = {&client, batch.resume().attempt()};
      client.members.insert(batch.member());
    }
    if (seat.client != &client ||
        (batch.requests().empty() && batch.acks().empty() &&
         !batch.has_resume() && !batch.has_progress())) {
      return;
    }
    Push(batch);

    // Clients that connected together are about to speak too.
    const bool more_follow =
        parties_.Sent(batch) || (batch.has_resume() && ungreeted_ > 0);
    if (!more_follow) {
      Release();
    } else if (hold_until_ == kNever) {
      hold_until_ = MonotonicNow() + kHold;
      if (hold_until_ < clock_wakes_) changed_.NotifyAll();
    }
  }

  void Push(const v1::Batch& batch) {
    absl::Cord message;
    wire::AppendField(message, ClientFrame::kBatchesFieldNumber,
                      batch.SerializeAsCord());
    up_.outbox.Push(std::move(message));
  }

  void Release() {
    hold_until_ = kNever;
    idle_ticks_ = 0;
    const bool was_congested = up_.congested();
    up_.Flush();
    if (was_congested && !up_.congested()) ServeAll();
  }

  void Distribute(const absl::Cord& bytes) {
    relay::v1::ServerFrame frame;
    if (absl::Status error = up_.inbox.Decode(bytes, frame); !error.ok()) {
      frame.Clear();
      *frame.mutable_goodbye() = wire::ToProto(
          wire::Annotate("the coordinator broke the protocol: ", error));
      up_.link->Close();
    }
    if (frame.has_hello()) {
      hello_ = frame.hello();
      up_.greeted = true;
      failed_dials_ = 0;
      next_tick_ = MonotonicNow() + tick();
      changed_.NotifyAll();
    }
    away_ = frame.away();
    for (const relay::v1::Reply& reply : frame.replies()) FanOut(reply);
    parties_.EndFrame();
    for (Client* client : clients_) {
      if (frame.has_goodbye()) {
        Dismiss(*client, Goodbye(wire::FromProto(frame.goodbye())));
      }
      Serve(*client);
    }
  }

  void FanOut(const relay::v1::Reply& reply) {
    const int count = std::min(reply.members_size(), reply.numbers_size());

    for (int i = 0; i < count; ++i) {
      auto seat = seats_.find(reply.members(i));
      if (seat == seats_.end() || seat->second.client->closing) continue;
      parties_.Answered(reply.members(i), reply.numbers(i));
      seat->second.client->outbox.Push(wire::EncodeReply(
          {{reply.members(i), reply.numbers(i)}}, reply.result()));
    }
  }

  void Forget(Client& client) {
    clients_.erase(&client);
    if (!client.greeted) --ungreeted_;
    for (const uint64_t member : client.members) {
      auto seat = seats_.find(member);
      if (seat == seats_.end() || seat->second.client != &client) continue;
      seats_.erase(seat);
      parties_.Forget(member);
      v1::Batch batch;
      batch.set_member(member);
      batch.mutable_absence()->set_silent_ms(
          absl::ToInt64Milliseconds(client.silent_ticks * tick()));
      Push(batch);
      Release();
    }
  }

  void Lose(const absl::Status& cause) {
    farewell_ = {};
    if (absl::IsUnauthenticated(cause)) {
      farewell_ = Goodbye(cause);
    } else {
      farewell_.set_away(absl::StrCat(wire::kCannotReach, target().ToString(),
                                      ": ",
                                      up_.closing     ? "no answer"
                                      : away_.empty() ? cause.message()
                                                      : away_));
    }
    away_.clear();
    if (!up_.greeted || up_.closing) ++endpoint_;
    if (!up_.greeted) {
      next_dial_ = MonotonicNow() +
                   std::min(++failed_dials_ * absl::Milliseconds(10), tick());
    }
    up_ = {};
    seats_.clear();
    parties_ = {};
    Release();
    for (Client* client : clients_) Dismiss(*client, farewell_);
    ServeAll();
  }

  void Tick() {
    const absl::Duration silence = absl::Milliseconds(hello_.silence_ms());
    for (Client* client : clients_) {
      if (!client->closing && !up_.greeted) continue;
      if (!client->closing && up_.congested()) {
        // Its pings are not being read.
        if (client->greeted && !client->writing) {
          ServerFrame pong;
          pong.set_pong(true);
          client->outbox.Push(pong.SerializeAsCord());
          client->Flush();
        }
        continue;
      }
      if (++client->silent_ticks * tick() >= silence + tick()) {
        client->link->Close();
      }
    }
    if (up_.link == nullptr || up_.closing) return;
    ++up_.silent_ticks;
    if (up_.greeted
            ? up_.silent_ticks > kUnansweredHeartbeats * kTicksInHeartbeat
            : up_.silent_ticks * tick() >
                  internal::DialPatience(hello_, up_.opened, failed_dials_)) {
      up_.closing = true;
      up_.link->Close();
      return;
    }
    // Any frame is a heartbeat, and an answer costs the coordinator as much
    // again.
    const bool ping = up_.silent_ticks >= 2 * kTicksInHeartbeat &&
                      up_.silent_ticks % kTicksInHeartbeat == 0;
    if (up_.greeted && (++idle_ticks_ >= kTicksInHeartbeat || ping)) {
      absl::Cord frame;
      wire::AppendNumber(frame, ClientFrame::kPingFieldNumber, ping ? 1 : 0);
      up_.outbox.Push(std::move(frame));
      Release();
    }
  }

  void RunClock() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const Instant now = MonotonicNow();
      if (now >= hold_until_) Release();
      if (now >= next_tick_) {
        next_tick_ = now + tick();
        Tick();
      }
      clock_wakes_ = std::min(hold_until_, next_tick_);
      changed_.WaitUntil(lock, clock_wakes_);
    }
  }

  const internal::Address coordinator_;
  std::mutex mutex_;
  Condition changed_;
  std::set<Client*> clients_;
  absl::flat_hash_map<uint64_t, Seat> seats_;
  End up_;
  v1::ServerHello hello_;
  ServerFrame farewell_;
  size_t endpoint_ = 0;
  int failed_dials_ = 0;
  std::string away_;  // Why the daemon is about to close the link.
  Instant next_dial_;
  Parties parties_;
  int ungreeted_ = 0;
  Instant clock_wakes_ = kNever;
  Instant hold_until_ = kNever;
  int idle_ticks_ = 0;
  Instant next_tick_;
  bool stopping_ = false;
  std::unique_ptr<transport::Dialer> dialer_;
  std::unique_ptr<transport::Listener> listener_;
  std::thread clock_{[this] { RunClock(); }};
};

}  // namespace

wire::Endpoint NewLocalEndpoint() {
  return {.path = absl::StrCat(
              "@muster-", absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())))};
}

absl::StatusOr<std::unique_ptr<Relay>> Relay::Start(
    internal::Address coordinator, bool shared) {
  auto relay = std::make_unique<Switch>(std::move(coordinator));
  MUSTER_RETURN_IF_ERROR(relay->Listen(shared));
  return relay;
}

}  // namespace muster::agent
