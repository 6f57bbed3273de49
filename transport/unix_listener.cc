// The server's side of unix_carrier.h.
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>
#include <utility>
#include <vector>

#include "asio/local/stream_protocol.hpp"
#include "asio/post.hpp"
#include "transport/accept.h"
#include "transport/direct_link.h"
#include "transport/loop.h"
#include "transport/unix_carrier.h"
#include "transport/unix_stream.h"

namespace muster::transport {
namespace {

using Protocol = asio::local::stream_protocol;

// Lives for as long as it is open or has an operation outstanding.
class ServerLink final : public Link,
                         public std::enable_shared_from_this<ServerLink> {
 public:
  explicit ServerLink(Protocol::socket socket)
      : socket_(std::move(socket)), fd_(socket_.native_handle()) {}

  void Open(const Acceptor& acceptor) {
    if (!PrepareSocket(fd_).ok()) return;
    self_ = shared_from_this();
    handler_ = acceptor(this);
    handler_->OnWritable();
  }

  void Read() override {
    const std::scoped_lock lock(mutex_);
    reading_ = true;
    if (reader_.has_frame()) {
      Post(&ServerLink::Deliver);
    } else {
      When(Protocol::socket::wait_read, &ServerLink::Deliver);
    }
  }

  bool Write(absl::Cord frame) override {
    const std::scoped_lock lock(mutex_);
    writer_.Begin(std::move(frame));
    if (writer_.Send(fd_).ok() && writer_.done()) return true;
    When(Protocol::socket::wait_write, &ServerLink::SendMore);
    return false;
  }

  void Yield() override { Post(&ServerLink::Turn); }
  void Close() override { Post(&ServerLink::End); }

  void End() {
    if (handler_ == nullptr) return;
    std::exchange(handler_, nullptr)->OnClosed(absl::OkStatus());
    // A forked child may hold a copy of the descriptor.
    shutdown(fd_, SHUT_RDWR);
    socket_ = Protocol::socket(socket_.get_executor());
    self_.reset();
  }

 private:
  using Step = void (ServerLink::*)();

  auto IfOpen(Step step) {
    return [self = shared_from_this(), step](auto...) {
      if (self->handler_ != nullptr) (*self.*step)();
    };
  }
  void Post(Step step) { asio::post(socket_.get_executor(), IfOpen(step)); }
  void When(Protocol::socket::wait_type ready, Step step) {
    socket_.async_wait(ready, IfOpen(step));
  }

  void Turn() { handler_->OnTurn(); }

  void SendMore() {
    std::unique_lock lock(mutex_);
    if (!writer_.Send(fd_).ok()) {
      // A read will fail too, after it has brought the peer's last words.
      if (!reading_) Close();
    } else if (!writer_.done()) {
      When(Protocol::socket::wait_write, &ServerLink::SendMore);
    } else {
      lock.unlock();
      handler_->OnWritable();
    }
  }

  void Deliver() {
    std::unique_lock lock(mutex_);
    absl::StatusOr<std::optional<absl::Cord>> frame = reader_.Receive(fd_);
    if (frame.ok() && !frame->has_value()) {
      When(Protocol::socket::wait_read, &ServerLink::Deliver);
      return;
    }
    reading_ = false;
    lock.unlock();
    frame.ok() ? handler_->OnFrame(**std::move(frame)) : End();
  }

  std::mutex mutex_;  // Over starting operations on the socket.
  Protocol::socket socket_;
  const int fd_;
  std::unique_ptr<LinkHandler> handler_;  // Null once closed.
  std::shared_ptr<ServerLink> self_;
  FrameReader reader_;
  FrameWriter writer_;
  bool reading_ = false;
};

// For the loop's thread. Its handlers keep it alive.
struct Door : std::enable_shared_from_this<Door> {
  Door(asio::io_context& io, Acceptor acceptor)
      : acceptor(std::move(acceptor)), socket(io) {}

  void Accept() {
    AcceptAll(socket, [this,
                       self = shared_from_this()](Protocol::socket client) {
      auto link = std::make_shared<ServerLink>(std::move(client));
      if (links.size() == links.capacity()) {
        std::erase_if(links, [](const auto& weak) { return weak.expired(); });
      }
      links.push_back(link);
      link->Open(acceptor);
    });
  }

  void Shut() {
    socket = Protocol::acceptor(socket.get_executor());
    for (const auto& weak : links) {
      if (const auto link = weak.lock()) link->End();
    }
  }

  const Acceptor acceptor;
  Protocol::acceptor socket;
  std::vector<std::weak_ptr<ServerLink>> links;
};

class UnixListener final : public Listener {
 public:
  UnixListener(wire::Endpoint endpoint, Acceptor acceptor, bool shared)
      : endpoint_(std::move(endpoint)),
        loop_(shared ? Loop::Shared() : std::make_shared<Loop>()),
        door_(std::make_shared<Door>(loop_->io(), std::move(acceptor))) {}

  ~UnixListener() override {
    direct_.reset();
    loop_->Run([this] { door_->Shut(); });
    if (bound_ && endpoint_.path[0] != '@') unlink(endpoint_.path.c_str());
  }

  absl::Status Start(bool shared) {
    asio::error_code error;
    Protocol::acceptor& socket = door_->socket;
    if (socket.open(Protocol(), error) ||
        socket.bind(SocketName(endpoint_), error) ||
        socket.listen(SOMAXCONN, error)) {
      return absl::UnavailableError("cannot listen on " + endpoint_.ToString() +
                                    ": " + error.message());
    }
    bound_ = true;
    asio::post(loop_->io(), [door = door_] { door->Accept(); });
    if (shared) direct_ = AcceptDirectly(endpoint_, door_->acceptor);
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return endpoint_; }

 private:
  const wire::Endpoint endpoint_;
  const std::shared_ptr<Loop> loop_;
  const std::shared_ptr<Door> door_;
  std::shared_ptr<void> direct_;
  bool bound_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ListenUnix(
    const wire::Endpoint& endpoint, Acceptor acceptor, bool shared) {
  auto listener =
      std::make_unique<UnixListener>(endpoint, std::move(acceptor), shared);
  if (absl::Status status = listener->Start(shared); !status.ok()) {
    return status;
  }
  return listener;
}

}  // namespace muster::transport
