#include "tcpstore/listener.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <set>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "asio/io_context.hpp"
#include "asio/ip/tcp.hpp"
#include "asio/post.hpp"
#include "asio/write.hpp"
#include "client/group_state.h"
#include "tcpstore/translator.h"
#include "transport/accept.h"
#include "transport/loop.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::tcpstore {
namespace {

using asio::ip::tcp;

// A client is not read while this much of its own is under way.
constexpr size_t kPauseBytes = 16 * wire::kMiB;
// What a request is charged beyond its bytes.
constexpr size_t kOverhead = wire::kKiB;

// If their waits filled the connection's window, no write could end them.
constexpr size_t kMostClients = 30'000;

class Client;

// What the loop's thread works with.
struct Shared {
  Group group;
  Listener::Log log;
  std::set<std::shared_ptr<Client>> clients;
};

class Client final : public Translator::Port,
                     public std::enable_shared_from_this<Client> {
 public:
  Client(std::shared_ptr<Shared> shared, tcp::socket socket,
         const std::string& name)
      : shared_(std::move(shared)),
        socket_(std::move(socket)),
        name_(name),
        translator_(*this, name) {}
  ~Client() override { translator_.CancelWait(); }

  // Handles the requests that are there, and reads more.
  void Pump() {
    std::string_view input = std::string_view(input_).substr(parsed_);
    while (!closed_ && under_way_ + output_.size() < kPauseBytes) {
      if (!next_) {
        absl::StatusOr<std::optional<Request>> request = parser_.Next(input);
        parsed_ = input_.size() - input.size();
        if (!request.ok()) Close(request.status());
        if (request.ok()) next_ = *std::move(request);
      }
      if (!next_) {
        Read();
        break;
      }
      if (!translator_.CanHandle(next_->op)) break;
      translator_.Handle(*std::exchange(next_, std::nullopt));
    }
    Write();
  }

  void Drop() { Close(absl::OkStatus()); }

 private:
  internal::Connection& connection() {
    return shared_->group.state().member()->connection();
  }

  uint64_t Submit(v1::StoreOp op, Translator::Done done) override {
    const size_t bytes = op.ByteSizeLong() + kOverhead;
    under_way_ += bytes;
    v1::Request request;
    request.set_generation(shared_->group.generation());
    op.set_group(shared_->group.state().id());
    *request.mutable_store() = std::move(op);
    return connection().Submit(
        std::move(request), kNever,
        [loop = socket_.get_executor(), weak = weak_from_this(), bytes,
         done = std::move(done)](v1::Result& result) mutable {
          asio::post(loop, [weak, bytes, done = std::move(done),
                            result = std::move(result)]() mutable {
            if (const auto self = weak.lock()) {
              self->Finish(bytes, done, result);
            }
          });
        });
  }

  void Finish(size_t bytes, const Translator::Done& done, v1::Result& result) {
    if (closed_) return;
    under_way_ -= bytes;
    const absl::Status error = wire::FromProto(result.error());
    if (error.ok()) {
      done(result);
    } else if (!absl::IsCancelled(error)) {
      Close(error);
    }
    Pump();
  }

  void Cancel(uint64_t number) override { connection().Cancel(number); }
  void Send(std::string_view bytes) override { output_ += bytes; }

  // Only once all that came before has been handled, so that the writes of a
  // client that has exited are not lost.
  void Read() {
    if (closed_ || std::exchange(reading_, true)) return;
    socket_.async_read_some(
        asio::buffer(block_),
        [self = shared_from_this()](asio::error_code e, size_t size) {
          self->reading_ = false;
          self->input_.erase(0, std::exchange(self->parsed_, 0))
              .append(self->block_.data(), size);
          e ? self->Close(absl::OkStatus()) : self->Pump();
        });
  }

  void Write() {
    if (closed_ || output_.empty() || !writing_.empty()) return;
    writing_.swap(output_);
    asio::async_write(socket_, asio::buffer(writing_),
                      [self = shared_from_this()](asio::error_code, size_t) {
                        self->writing_ = {};
                        self->Pump();
                      });
  }

  void Close(const absl::Status& cause) {
    if (std::exchange(closed_, true)) return;
    // The launcher reports the end of the generation, or of its own membership.
    if (absl::IsInvalidArgument(cause) || absl::IsResourceExhausted(cause)) {
      shared_->log(absl::StrCat("closed the TCPStore connection of ", name_,
                                ": ", cause.message()));
    }
    socket_ = tcp::socket(socket_.get_executor());
    shared_->clients.erase(shared_from_this());
  }

  const std::shared_ptr<Shared> shared_;
  tcp::socket socket_;
  const std::string name_;
  Parser parser_;
  Translator translator_;
  std::optional<Request> next_;
  std::array<char, 16 * wire::kKiB> block_{};
  std::string input_;
  size_t parsed_ = 0;
  std::string output_;
  std::string writing_;
  size_t under_way_ = 0;
  bool reading_ = false;
  bool closed_ = false;
};

asio::error_code Bind(tcp::acceptor& acceptor, const tcp::endpoint& where) {
  asio::error_code error;
  (void)(acceptor.close(error) || acceptor.open(where.protocol(), error) ||
         acceptor.set_option(tcp::acceptor::reuse_address(true), error) ||
         acceptor.bind(where, error) || acceptor.listen(SOMAXCONN, error));
  return error;
}

// Its handlers keep it alive.
class Door : public std::enable_shared_from_this<Door> {
 public:
  Door(Group group, Gate gate, Listener::Log log)
      : shared_(std::make_shared<Shared>(std::move(group), std::move(log))),
        gate_(std::move(gate)) {}

  // On the loop.
  void Shut() {
    acceptor_ = tcp::acceptor(io_);
    while (!shared_->clients.empty()) {
      std::shared_ptr(*shared_->clients.begin())->Drop();
    }
  }

  absl::Status Listen(const wire::Endpoint& endpoint) {
    // Below the ports that the kernel gives to outgoing connections.
    constexpr int kLowest = 20'000;
    constexpr int kHighest = 29'000;
    constexpr int kAttempts = 100;
    asio::error_code error;
    const auto found = tcp::resolver(io_).resolve(
        endpoint.host, absl::StrCat(endpoint.port), error);
    if (!error && endpoint.port != 0) error = Bind(acceptor_, *found.begin());
    absl::BitGen random;
    for (int i = 0; endpoint.port == 0 && !found.empty() && i < kAttempts;
         ++i) {
      const asio::ip::address address = found.begin()->endpoint().address();
      const int port = absl::Uniform(random, kLowest / 2, kHighest / 2) * 2;
      error = Bind(acceptor_, tcp::endpoint(address, port + 1));
      if (!error) error = Bind(acceptor_, tcp::endpoint(address, port));
      if (!error) break;
    }
    if (error) {
      return absl::UnavailableError(absl::StrCat("cannot serve the store on ",
                                                 endpoint.ToString(), ": ",
                                                 error.message()));
    }
    port_ = acceptor_.local_endpoint().port();
    asio::post(io_, [self = shared_from_this()] { self->Accept(); });
    return absl::OkStatus();
  }

  int port() const { return port_; }

 private:
  void Accept() {
    transport::AcceptAll(
        acceptor_, [this, self = shared_from_this()](tcp::socket socket) {
          const absl::StatusOr<std::string> name =
              shared_->clients.size() < kMostClients
                  ? Admit(gate_, socket.native_handle())
                  : absl::ResourceExhaustedError(
                        absl::StrCat("the limit is ", kMostClients,
                                     " clients; use --store=local"));
          if (!name.ok()) {
            // A stock client tries again and again.
            if (refusal_ != name.status()) {
              shared_->log(absl::StrCat("refused a TCPStore client: ",
                                        name.status().message()));
            }
            refusal_ = name.status();
            return;
          }
          asio::error_code error;
          if (socket.set_option(tcp::no_delay(true), error)) return;
          const auto client =
              std::make_shared<Client>(shared_, std::move(socket), *name);
          shared_->clients.insert(client);
          client->Pump();
        });
  }

  const std::shared_ptr<Shared> shared_;
  const Gate gate_;
  asio::io_context& io_ = transport::Loop::Shared()->io();
  tcp::acceptor acceptor_{io_};
  absl::Status refusal_;
  int port_ = 0;
};

class TcpListener final : public Listener {
 public:
  explicit TcpListener(std::shared_ptr<Door> door) : door_(std::move(door)) {}
  ~TcpListener() override {
    if (getpid() == pid_) {
      transport::Loop::Shared()->Run([this] { door_->Shut(); });
    }
  }

  int port() const override { return door_->port(); }

 private:
  const std::shared_ptr<Door> door_;
  const pid_t pid_ = getpid();  // A forked child has no loop.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(
    const wire::Endpoint& endpoint, Group group, Gate gate, Log log) {
  auto door =
      std::make_shared<Door>(std::move(group), std::move(gate), std::move(log));
  MUSTER_RETURN_IF_ERROR(door->Listen(endpoint));
  return std::make_unique<TcpListener>(std::move(door));
}

}  // namespace muster::tcpstore
