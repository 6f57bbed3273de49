// The client's side of unix_carrier.h. It uses epoll by itself, as no library's
// loop lets a waiting caller take the socket over.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "transport/direct_link.h"
#include "transport/eagerness.h"
#include "transport/unix_carrier.h"
#include "transport/unix_stream.h"
#include "wire/error.h"

namespace muster::transport {
namespace {

class ClientLink final : public Link,
                         public Helper,
                         public std::enable_shared_from_this<ClientLink> {
 public:
  explicit ClientLink(std::unique_ptr<LinkHandler> handler)
      : handler_(std::move(handler)) {}
  ~ClientLink() override {
    for (const int fd : {socket_, epoll_, nudge_}) close(fd);
  }

  // The carrier's thread.
  void Run(const wire::Endpoint& endpoint) {
    std::unique_lock turn(turn_);
    cause_ = Connect(endpoint);
    if (cause_.ok()) handler_->OnWritable();
    while (cause_.ok()) {
      turn.unlock();
      epoll_event event{};
      epoll_wait(epoll_, &event, 1, -1);
      turn.lock();
      Pump();
      const std::scoped_lock lock(mutex_);
      if ((event.events & EPOLLHUP) != 0 && !wants_frame_) {
        cause_.Update(absl::UnavailableError("it closed the link"));
      }
      Arm();
    }
    // A forked child may hold a copy of the descriptor.
    shutdown(socket_, SHUT_RDWR);
    std::exchange(handler_, nullptr)->OnClosed(cause_);
  }

  void Read() override {
    const std::scoped_lock lock(mutex_);
    wants_frame_ = true;
    if (!pumping_) Summon();
  }

  bool Write(absl::Cord frame) override {
    const std::scoped_lock lock(mutex_);
    writer_.Begin(std::move(frame));
    // After an error a read will fail too, once it has brought the last words.
    if (!writer_.Send(socket_).ok()) return false;
    writing_ = !writer_.done();
    if (writing_) Arm();
    return !writing_;
  }

  void Yield() override {
    const std::scoped_lock lock(mutex_);
    wants_turn_ = true;
    Summon();
  }

  void Close() override {
    closed_ = true;
    shutdown(socket_, SHUT_RDWR);
  }

  std::shared_ptr<Helper> helper() override { return shared_from_this(); }

  void HelpUntil(const std::atomic<int>& done, Instant deadline) override {
    if (!TakeOver()) return;
    bool open = true;
    const auto finished = [&] {
      const std::scoped_lock turn(turn_);
      Pump();
      open = cause_.ok();
      return done != 0 || !open;
    };
    eagerness_.Await(finished, [&] {
      while (done == 0 && open && Sleep(deadline)) finished();
    });
    // The carrier's thread must come to tell the handler.
    if (!open) shutdown(socket_, SHUT_RDWR);
    const std::scoped_lock lock(mutex_);
    helping_ = std::thread::id();
    Arm();
  }

  void Nudge() override {
    if (helping_ != std::this_thread::get_id()) eventfd_write(nudge_, 1);
  }

 private:
  absl::Status Connect(const wire::Endpoint& endpoint) {
    sockaddr_un address{AF_UNIX};
    const size_t size =
        SocketName(endpoint).copy(address.sun_path, sizeof(address.sun_path));
    epoll_event event{};
    if (std::min({socket_, epoll_, nudge_}) < 0) {
      return absl::UnavailableError("out of descriptors");
    }
    if (connect(socket_, reinterpret_cast<sockaddr*>(&address),
                offsetof(sockaddr_un, sun_path) + size) != 0 ||
        epoll_ctl(epoll_, EPOLL_CTL_ADD, socket_, &event) != 0) {
      return absl::UnavailableError(std::strerror(errno));
    }
    return closed_ ? absl::CancelledError("the link was closed")
                   : PrepareSocket(socket_);
  }

  bool TakeOver() {
    const std::scoped_lock lock(mutex_);
    if (helping_ != std::thread::id()) return false;
    helping_ = std::this_thread::get_id();
    Arm();
    return true;
  }

  // Returns false at the deadline.
  bool Sleep(Instant deadline) const {
    std::array<pollfd, 2> waits = {{{socket_, POLLIN}, {nudge_, POLLIN}}};
    timespec left{};
    if (deadline != kNever) {
      left = absl::ToTimespec(
          std::max(deadline - MonotonicNow(), absl::ZeroDuration()));
    }
    if (ppoll(waits.data(), waits.size(), deadline == kNever ? nullptr : &left,
              nullptr) == 0) {
      return false;
    }
    eventfd_t ignored = 0;
    if (waits[1].revents != 0) eventfd_read(nudge_, &ignored);
    return true;
  }

  // These two need `mutex_`. An idle socket is writable, so asking for that
  // wakes the carrier's thread.
  void Summon() {
    summoned_ = true;
    Arm();
  }
  void Arm() {
    epoll_event event{};
    if (wants_frame_ && helping_ == std::thread::id()) event.events |= EPOLLIN;
    if (writing_ || summoned_) event.events |= EPOLLOUT;
    if (std::exchange(armed_, uint32_t{event.events}) != event.events) {
      epoll_ctl(epoll_, EPOLL_CTL_MOD, socket_, &event);
    }
  }

  // Does all that can be done now. Needs `turn_`.
  void Pump() {
    if (closed_) cause_.Update(absl::CancelledError("the link was closed"));
    if (!cause_.ok()) return;
    std::unique_lock lock(mutex_);
    const auto unlocked = [&](const auto& run) {
      lock.unlock();
      run();
      lock.lock();
    };
    pumping_ = true;
    summoned_ = false;
    if (writing_) {
      const bool sending = writer_.Send(socket_).ok();
      writing_ = sending && !writer_.done();
      if (sending && !writing_) unlocked([&] { handler_->OnWritable(); });
    }
    if (std::exchange(wants_turn_, false)) {
      unlocked([&] { handler_->OnTurn(); });
    }
    for (bool more = true; more && wants_frame_; more = reader_.has_frame()) {
      absl::StatusOr<std::optional<absl::Cord>> frame;
      unlocked([&] { frame = reader_.Receive(socket_); });
      cause_ = frame.status();
      if (!frame.ok() || !frame->has_value()) break;
      wants_frame_ = false;
      unlocked([&] { handler_->OnFrame(**std::move(frame)); });
    }
    pumping_ = false;
  }

  const int socket_ =
      socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  const int nudge_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::atomic<bool> closed_ = false;

  std::mutex turn_;  // Over these, and so over calls of the handler.
  std::unique_ptr<LinkHandler> handler_;
  FrameReader reader_;
  absl::Status cause_;

  std::mutex mutex_;
  FrameWriter writer_;
  bool writing_ = false;
  bool wants_frame_ = false;
  bool wants_turn_ = false;
  bool summoned_ = false;
  bool pumping_ = false;
  uint32_t armed_ = 0;
  std::atomic<std::thread::id> helping_;
  Eagerness eagerness_;  // That thread's.
};

class UnixDialer final : public Dialer {
 public:
  Link* Dial(const wire::Endpoint& endpoint,
             std::unique_ptr<LinkHandler> handler) override {
    if (Link* link = direct_.Dial(endpoint, handler)) return link;
    auto link = std::make_shared<ClientLink>(std::move(handler));
    // The new thread waits for the last, as the caller may hold a lock that it
    // needs.
    thread_ =
        std::jthread([link, endpoint, last = std::move(thread_)]() mutable {
          last = {};
          link->Run(endpoint);
        });
    return link.get();
  }

 private:
  DirectDialer direct_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Dialer> NewUnixDialer() {
  return std::make_unique<UnixDialer>();
}

}  // namespace muster::transport
