#include "transport/unix_carrier.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "asio/executor_work_guard.hpp"
#include "asio/io_context.hpp"
#include "asio/local/stream_protocol.hpp"
#include "asio/post.hpp"
#include "asio/steady_timer.hpp"
#include "wire/limits.h"

namespace muster::transport {
namespace {

using Protocol = asio::local::stream_protocol;

Protocol::endpoint ToAsio(const wire::Endpoint& endpoint) {
  std::string path = endpoint.path;
  if (path[0] == '@') path[0] = '\0';
  return path;
}

// Lives for as long as it is open or has an operation outstanding.
class UnixLink final : public Link,
                       public std::enable_shared_from_this<UnixLink> {
 public:
  explicit UnixLink(Protocol::socket socket) : socket_(std::move(socket)) {}

  void Connect(const wire::Endpoint& endpoint,
               std::unique_ptr<LinkHandler> handler) {
    Adopt(std::move(handler));
    socket_.async_connect(ToAsio(endpoint), [self = self_](asio::error_code e) {
      e ? self->Fail(e) : self->Open();
    });
  }

  void Adopt(std::unique_ptr<LinkHandler> handler) {
    handler_ = std::move(handler);
    self_ = shared_from_this();
  }

  void Open() {
    if (handler_ == nullptr) return;
    ucred peer{};
    socklen_t size = sizeof(peer);
    const int fd = socket_.native_handle();
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        peer.uid != geteuid()) {
      End(absl::UnauthenticatedError(
          "the coordinator's socket belongs to another user"));
      return;
    }
    handler_->OnWritable();
  }

  void Read() override {
    const std::scoped_lock lock(mutex_);
    if (buffer_.size() >= Needed()) {
      Post([this] { Deliver(); });
    } else {
      ReadMore();
    }
  }

  void Write(absl::Cord frame) override {
    const std::scoped_lock lock(mutex_);
    const auto size = static_cast<uint32_t>(frame.size());
    outgoing_.assign(reinterpret_cast<const char*>(&size), sizeof(size));
    absl::AppendCordToString(frame, &outgoing_);
    Send(0);
  }

  void Yield() override {
    Post([this] { handler_->OnTurn(); });
  }

  void Close() override {
    Post([this] { End(absl::CancelledError("the link was closed")); });
  }

 private:
  void Post(auto run) {
    asio::post(socket_.get_executor(), [self = shared_from_this(), run] {
      if (self->handler_ != nullptr) run();
    });
  }

  // Not asio::async_write, whose later steps would run without the mutex.
  void Send(size_t sent) {
    socket_.async_write_some(
        asio::buffer(outgoing_) + sent,
        [this, sent, self = shared_from_this()](asio::error_code e, size_t n) {
          std::unique_lock lock(mutex_);
          if (!e && sent + n < outgoing_.size()) {
            Send(sent + n);
            return;
          }
          const bool reading = reading_;
          lock.unlock();
          // A read will fail too, after it has brought the peer's last words.
          if (e && !reading) Fail(e);
          if (!e && handler_ != nullptr) handler_->OnWritable();
        });
  }

  // How many bytes the buffer must have to hold the next frame.
  size_t Needed() const {
    uint32_t size = 0;
    if (buffer_.size() >= sizeof(size)) {
      std::memcpy(&size, buffer_.data(), sizeof(size));
    }
    return sizeof(size) + size;
  }

  void ReadMore() {
    constexpr size_t kLeastRead = 4096;
    const size_t had = buffer_.size();
    buffer_.resize(
        std::max(std::min(Needed(), 2 * wire::kMaxFrame), had + kLeastRead));
    reading_ = true;
    socket_.async_read_some(
        asio::buffer(buffer_) + had,
        [this, had, self = shared_from_this()](asio::error_code e, size_t n) {
          buffer_.resize(had + n);
          e ? Fail(e) : Deliver();
        });
  }

  void Deliver() {
    if (handler_ == nullptr) return;
    std::unique_lock lock(mutex_);
    const size_t needed = Needed();
    if (needed > 2 * wire::kMaxFrame) {
      lock.unlock();
      End(absl::InvalidArgumentError(
          "the peer sent a frame that is too large"));
      return;
    }
    if (buffer_.size() < needed) {
      ReadMore();
      return;
    }
    absl::Cord frame(std::string_view(buffer_).substr(
        sizeof(uint32_t), needed - sizeof(uint32_t)));
    buffer_.erase(0, needed);
    reading_ = false;
    lock.unlock();
    handler_->OnFrame(std::move(frame));
  }

  void Fail(asio::error_code error) {
    End(absl::UnavailableError(error.message()));
  }

  void End(const absl::Status& cause) {
    if (handler_ == nullptr) return;
    std::exchange(handler_, nullptr)->OnClosed(cause);
    // A forked child may hold a copy of the descriptor.
    shutdown(socket_.native_handle(), SHUT_RDWR);
    socket_ = Protocol::socket(socket_.get_executor());
    self_.reset();
  }

  std::mutex mutex_;  // Over starting operations on the socket.
  Protocol::socket socket_;
  std::unique_ptr<LinkHandler> handler_;  // Null once closed.
  std::shared_ptr<UnixLink> self_;
  std::string buffer_;
  std::string outgoing_;
  bool reading_ = false;
};

class UnixDialer final : public Dialer {
 public:
  ~UnixDialer() override {
    work_.reset();
    thread_.join();
  }

  Link* Dial(const wire::Endpoint& endpoint,
             std::unique_ptr<LinkHandler> handler) override {
    auto link = std::make_shared<UnixLink>(Protocol::socket(io_));
    link->Connect(endpoint, std::move(handler));
    return link.get();
  }

 private:
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_{
      io_.get_executor()};
  std::thread thread_{[this] { io_.run(); }};
};

class UnixListener final : public Listener {
 public:
  UnixListener(wire::Endpoint endpoint, Acceptor acceptor)
      : endpoint_(std::move(endpoint)), acceptor_(std::move(acceptor)) {}

  ~UnixListener() override {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] {
      socket_.close();
      for (const auto& weak : links_) {
        if (auto link = weak.lock()) link->Close();
      }
    });
    thread_.join();
    if (endpoint_.path[0] != '@') unlink(endpoint_.path.c_str());
  }

  absl::Status Start() {
    asio::error_code error;
    if (socket_.open(Protocol(), error) ||
        socket_.bind(ToAsio(endpoint_), error) ||
        socket_.listen(SOMAXCONN, error)) {
      return absl::UnavailableError("cannot listen on " + endpoint_.ToString() +
                                    ": " + error.message());
    }
    Accept();
    thread_ = std::thread([this] { io_.run(); });
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return endpoint_; }

 private:
  void Accept() {
    socket_.async_accept([this](asio::error_code e, Protocol::socket socket) {
      if (!socket_.is_open()) return;
      if (e) {  // Out of descriptors, most likely.
        retry_.expires_after(std::chrono::milliseconds(100));
        retry_.async_wait([this](asio::error_code) { Accept(); });
        return;
      }
      Accept();
      auto link = std::make_shared<UnixLink>(std::move(socket));
      if (links_.size() == links_.capacity()) {
        std::erase_if(links_, [](const auto& weak) { return weak.expired(); });
      }
      links_.push_back(link);
      link->Adopt(acceptor_(link.get()));
      link->Open();
    });
  }

  wire::Endpoint endpoint_;
  Acceptor acceptor_;
  asio::io_context io_{1};
  Protocol::acceptor socket_{io_};
  asio::steady_timer retry_{io_};
  std::vector<std::weak_ptr<UnixLink>> links_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Dialer> NewUnixDialer() {
  return std::make_unique<UnixDialer>();
}

absl::StatusOr<std::unique_ptr<Listener>> ListenUnix(
    const wire::Endpoint& endpoint, Acceptor acceptor) {
  auto listener = std::make_unique<UnixListener>(endpoint, std::move(acceptor));
  if (absl::Status status = listener->Start(); !status.ok()) return status;
  return listener;
}

}  // namespace muster::transport
