#include "transport/direct_link.h"

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "asio/post.hpp"
#include "transport/loop.h"

namespace muster::transport {
namespace {

// One end. Its fields are for the loop's thread alone.
class End final : public Link, public std::enable_shared_from_this<End> {
 public:
  void Open(std::unique_ptr<LinkHandler> handler, std::shared_ptr<End> peer) {
    handler_ = std::move(handler);
    peer_ = std::move(peer);
  }
  void Greet() { handler_->OnWritable(); }

  void Read() override {
    Post([this] {
      reading_ = true;
      Deliver();
    });
  }
  bool Write(absl::Cord frame) override {
    Post([this, frame = std::move(frame)]() mutable {
      peer_->incoming_ = std::move(frame);
      peer_->Deliver();
    });
    return false;
  }
  void Yield() override {
    Post([this] { handler_->OnTurn(); });
  }
  void Close() override {
    Post([this] { Shut(); });
  }

  // Closes both ends.
  void Shut() {
    if (handler_ == nullptr) return;
    const std::shared_ptr<End> self = shared_from_this();
    const std::shared_ptr<End> peer = std::move(peer_);
    std::exchange(handler_, nullptr)
        ->OnClosed(absl::UnavailableError("it closed the link"));
    peer->Shut();
  }

 private:
  void Post(auto run) {
    asio::post(io_,
               [self = shared_from_this(), run = std::move(run)]() mutable {
                 if (self->handler_ != nullptr) run();
               });
  }

  void Deliver() {
    if (!reading_ || !incoming_) return;
    reading_ = false;
    handler_->OnFrame(*std::exchange(incoming_, std::nullopt));
    peer_->handler_->OnWritable();
  }

  asio::io_context& io_ = Loop::Shared()->io();
  std::unique_ptr<LinkHandler> handler_;  // Null once closed.
  std::shared_ptr<End> peer_;
  std::optional<absl::Cord> incoming_;
  bool reading_ = false;
};

struct Door {
  Acceptor acceptor;
  std::vector<std::weak_ptr<End>> ends;  // For the loop's thread alone.
};

std::mutex doors_mutex;
absl::NoDestructor<std::map<std::string, std::shared_ptr<Door>>> doors;

}  // namespace

std::shared_ptr<void> AcceptDirectly(const wire::Endpoint& endpoint,
                                     Acceptor acceptor) {
  const auto door = std::make_shared<Door>(std::move(acceptor));
  const std::scoped_lock lock(doors_mutex);
  (*doors)[endpoint.path] = door;
  return {door.get(), [door, path = endpoint.path](void*) {
            {
              const std::scoped_lock closing(doors_mutex);
              doors->erase(path);
            }
            Loop::Shared()->Run([&] {
              for (const auto& weak : door->ends) {
                if (const auto end = weak.lock()) end->Shut();
              }
            });
          }};
}

// Its links' owner has closed them, so they end before this task runs.
DirectDialer::~DirectDialer() {
  if (used_) Loop::Shared()->Run([] {});
}

Link* DirectDialer::Dial(const wire::Endpoint& endpoint,
                         std::unique_ptr<LinkHandler>& handler) {
  const std::scoped_lock lock(doors_mutex);
  const auto door = doors->find(endpoint.path);
  if (door == doors->end()) return nullptr;
  used_ = true;
  const auto near = std::make_shared<End>();
  asio::post(Loop::Shared()->io(), [near, door = door->second,
                                    handler = std::move(handler)]() mutable {
    const auto far = std::make_shared<End>();
    std::erase_if(door->ends, [](const auto& weak) { return weak.expired(); });
    door->ends.push_back(far);
    near->Open(std::move(handler), far);
    far->Open(door->acceptor(far.get()), near);
    far->Greet();
    near->Greet();
  });
  return near.get();
}

}  // namespace muster::transport
