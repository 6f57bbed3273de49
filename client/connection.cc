#include "client/connection.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "transport/grpc_carrier.h"
#include "transport/unix_carrier.h"
#include "wire/error.h"

namespace muster::internal {
namespace {

// Differs between a process and its forked children.
int CountForks() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

uint64_t NewIncarnation() {
  // Not a seeded generator, which a forked child would share with its parent.
  uint64_t bits = 0;
  while (bits == 0) {
    CHECK_EQ(syscall(SYS_getrandom, &bits, sizeof(bits), 0), int{sizeof(bits)});
  }
  return bits;
}

std::string Describe(const Address& address) {
  return absl::StrJoin(address.endpoints, ",",
                       [](std::string* out, const wire::Endpoint& endpoint) {
                         out->append(endpoint.ToString());
                       });
}

uint64_t ThisLane() { return static_cast<uint64_t>(pthread_self()); }

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view endpoints,
                                       std::string_view credential,
                                       std::optional<bool> insecure) {
  Address address;
  MUSTER_ASSIGN_OR_RETURN(address.endpoints, wire::ParseEndpoints(endpoints));
  const auto local =
      std::ranges::count_if(address.endpoints, &wire::Endpoint::is_unix);
  if (local == 0) {
    MUSTER_ASSIGN_OR_RETURN(address.security,
                            transport::LoadSecurity(credential, insecure));
  } else if (local != std::ssize(address.endpoints)) {
    return wire::Invalid("the addresses mix Unix sockets and hosts");
  }
  return address;
}

void Connection::Update(const auto& change) {
  std::unique_lock lock(mutex_);
  change();
  Settle(lock);
}

class Connection::Handler final : public transport::LinkHandler {
 public:
  explicit Handler(Connection& owner) : owner_(owner) {}

  void OnWritable() override {
    owner_.Update([this] {
      owner_.writable_ = true;
      if (std::exchange(open_, true)) return;
      owner_.session_.Opened(MonotonicNow());
      owner_.link_->Read();
    });
  }
  void OnFrame(absl::Cord frame) override {
    owner_.Update([&] {
      owner_.session_.Receive(frame, MonotonicNow());
      owner_.link_->Read();
    });
  }
  void OnClosed(const absl::Status& cause) override {
    owner_.Update([&] {
      if (!owner_.session_.is_up()) ++owner_.endpoint_;
      owner_.link_ = nullptr;
      owner_.writable_ = false;
      owner_.session_.Closed(cause, MonotonicNow());
    });
  }

 private:
  Connection& owner_;
  bool open_ = false;
};

Connection::Connection(Address address, Hooks hooks)
    : address_(std::move(address)),
      hooks_(std::move(hooks)),
      member_(NewIncarnation()),
      forks_(CountForks()),
      session_(member_, Describe(address_)),
      dialer_(address_.endpoints[0].is_unix()
                  ? transport::NewUnixDialer()
                  : transport::NewGrpcDialer(address_.security)) {}

absl::Status Connection::CheckProcess() const {
  if (forks_ == CountForks()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process is a fork of the worker, and cannot use its membership");
}

void Connection::Settle(std::unique_lock<std::mutex>& lock) {
  while (writable_) {
    absl::Cord frame = session_.TakeFrame();
    if (frame.empty()) break;
    writable_ = link_->Write(std::move(frame));
  }
  if (session_.NextAdvance() < clock_wakes_) wake_clock_.NotifyAll();
  if (session_.unflushed() == 0) flushed_.NotifyAll();
  std::vector<Session::Event> events = session_.TakeEvents();
  lock.unlock();
  for (Session::Event& event : events) {
    if (event.done) {
      event.done(event.result);
    } else {
      hooks_.on_notice(event.result.notice());
    }
  }
}

void Connection::RunClock() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Instant now = MonotonicNow();
    if (hooks_.progress && now >= session_.next_heartbeat()) {
      const uint64_t before = reports_;
      lock.unlock();
      std::optional<v1::Progress> progress = hooks_.progress();
      lock.lock();
      // A report that was made meanwhile may be the later one, and the last.
      if (progress && reports_ == before) session_.Report(*std::move(progress));
    }
    const Session::Wish wish = session_.Advance(now);
    if (wish == Session::Wish::kDial) {
      link_ = dialer_->Dial(
          address_.endpoints[endpoint_ % address_.endpoints.size()],
          std::make_unique<Handler>(*this));
    } else if (wish == Session::Wish::kHangUp) {
      writable_ = false;
      link_->Close();
    }
    Settle(lock);
    lock.lock();
    if (stopping_) break;
    clock_wakes_ = session_.NextAdvance();
    wake_clock_.WaitUntil(lock, clock_wakes_);
    clock_wakes_ = -kNever;
  }
}

uint64_t Connection::Submit(v1::Request request, absl::Duration timeout,
                            Session::Done done) {
  Session::Encoded encoded(std::move(request));
  uint64_t number = 0;
  Update([&] {
    number = session_.Submit(std::move(encoded), timeout, ThisLane(),
                             MonotonicNow(), std::move(done));
    if (number == 1 && !stopping_) clock_ = std::thread([this] { RunClock(); });
  });
  return number;
}

void Connection::Cancel(uint64_t number) {
  Update([&] { session_.Cancel(number, MonotonicNow()); });
}

void Connection::Renew(uint64_t number) {
  Update([&] { session_.Renew(number, MonotonicNow()); });
}

void Connection::Report(v1::Progress progress) {
  Update([&] {
    ++reports_;
    session_.Report(std::move(progress));
  });
}

void Connection::Cork(bool corked) {
  Update([&] { session_.Cork(ThisLane(), corked); });
}

size_t Connection::Flush(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  flushed_.WaitUntil(lock, MonotonicNow() + timeout,
                     [this] { return session_.unflushed() == 0; });
  return session_.unflushed();
}

void Connection::Stop() {
  std::call_once(stopped_, [this] {
    Update([this] {
      stopping_ = true;
      session_.End(
          absl::FailedPreconditionError("this member has left the job"));
      if (link_ != nullptr) link_->Close();
    });
    wake_clock_.NotifyAll();
    if (clock_.joinable()) clock_.join();
    dialer_.reset();
  });
}

std::shared_ptr<transport::Helper> Connection::helper() {
  const std::scoped_lock lock(mutex_);
  return session_.is_up() && link_ != nullptr ? link_->helper() : nullptr;
}

v1::ServerHello Connection::hello() {
  const std::scoped_lock lock(mutex_);
  return session_.hello();
}

}  // namespace muster::internal
