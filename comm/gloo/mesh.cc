#ifdef USE_GLOO
#include "comm/gloo/mesh.h"

#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <future>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gloo/common/error.h"
#include "gloo/transport/context.h"
#include "gloo/transport/tcp/device.h"

namespace muster::internal {
namespace {

using gloo::transport::Pair;
using gloo::transport::UnboundBuffer;

// Deadlines are the communicator's, so Gloo's should never pass.
constexpr std::chrono::hours kGlooTimeout(24 * 4);

// The device's thread spins while another holds a connection's lock, so if it
// preempts that one, a whole time slice is lost. It inherits a policy under
// which waking does not preempt.
std::shared_ptr<gloo::transport::Device> NewDevice(
    const gloo::transport::tcp::attr& where) {
  return std::async(std::launch::async,
                    [&] {
                      const sched_param priority{};
                      sched_setscheduler(0, SCHED_BATCH, &priority);
                      return gloo::transport::tcp::CreateDevice(where);
                    })
      .get();
}

}  // namespace

// Stands between Gloo's algorithms and its transport, to see their buffers.
class Mesh::Tracker final : public gloo::transport::Context {
 public:
  using Context::Context;

  std::unique_ptr<Pair>& getPair(int peer) override {
    return inner->getPair(peer);
  }
  std::unique_ptr<Pair>& createPair(int peer) override {
    return inner->createPair(peer);
  }
  std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* data,
                                                     size_t bytes) override;

  void ThrowIfInterrupted() const {
    if (interrupted) throw gloo::IoException("interrupted");
  }

  std::mutex mutex;
  std::shared_ptr<gloo::transport::Context> inner;
  std::set<UnboundBuffer*> buffers;
  std::atomic<bool> interrupted = false;
  bool connecting = false;
};

class Mesh::TrackedBuffer final : public UnboundBuffer {
 public:
  TrackedBuffer(Tracker& tracker, void* data, size_t bytes)
      : UnboundBuffer(data, bytes),
        tracker_(tracker),
        inner_(tracker.inner->createUnboundBuffer(data, bytes)) {
    const std::scoped_lock lock(tracker_.mutex);
    tracker_.buffers.insert(inner_.get());
  }
  // The inner buffer's destructor waits until the transport has let go of it.
  ~TrackedBuffer() override {
    const std::scoped_lock lock(tracker_.mutex);
    tracker_.buffers.erase(inner_.get());
  }

  bool waitRecv(int* peer, std::chrono::milliseconds timeout) override {
    return Wait([&] { return inner_->waitRecv(peer, timeout); });
  }
  bool waitSend(int* peer, std::chrono::milliseconds timeout) override {
    return Wait([&] { return inner_->waitSend(peer, timeout); });
  }
  void abortWaitRecv() override { inner_->abortWaitRecv(); }
  void abortWaitSend() override { inner_->abortWaitSend(); }
  void send(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    inner_->send(peer, slot, offset, bytes);
  }
  void recv(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    inner_->recv(peer, slot, offset, bytes);
  }
  void recv(std::vector<int> peers, uint64_t slot, size_t offset,
            size_t bytes) override {
    inner_->recv(std::move(peers), slot, offset, bytes);
  }

 private:
  // Gloo's algorithms ignore a wait that was aborted, so this throws.
  bool Wait(const auto& wait) {
    tracker_.ThrowIfInterrupted();
    const bool done = wait();
    tracker_.ThrowIfInterrupted();
    return done;
  }

  Tracker& tracker_;
  std::unique_ptr<UnboundBuffer> inner_;
};

std::unique_ptr<UnboundBuffer> Mesh::Tracker::createUnboundBuffer(
    void* data, size_t bytes) {
  return std::make_unique<TrackedBuffer>(*this, data, bytes);
}

Mesh::Mesh(int own_rank, int ranks)
    : Context(own_rank, ranks),
      tracker_(std::make_shared<Tracker>(own_rank, ranks)) {
  setTimeout(kGlooTimeout);
  transportContext_ = tracker_;
}

absl::Status Mesh::Connect(Rendezvous& rendezvous) {
  // Collective, so every rank asks, even one that is told its interface.
  absl::StatusOr<std::string> address = rendezvous.LocalAddress();
  gloo::transport::tcp::attr where;
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  if (interface != nullptr && *interface != '\0') {
    where.iface = std::string(interface, std::strcspn(interface, ","));
  } else if (address.ok()) {
    where.hostname = *address;
  } else {
    return address.status();
  }
  device_ = NewDevice(where);
  auto transport = device_->createContext(rank, size);
  transport->setTimeout(kGlooTimeout);
  std::vector<std::string> own(size);
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    const std::vector<char> bytes =
        transport->createPair(peer)->address().bytes();
    own[peer].assign(bytes.begin(), bytes.end());
  }
  const absl::StatusOr<std::vector<std::string>> theirs = rendezvous.Trade(own);
  if (!theirs.ok()) return theirs.status();
  {
    const std::scoped_lock lock(tracker_->mutex);
    tracker_->inner = transport;
    tracker_->connecting = true;
  }
  for (int peer = 0; peer < size; ++peer) {
    tracker_->ThrowIfInterrupted();
    const std::string& bytes = (*theirs)[peer];
    if (peer != rank) {
      transport->getPair(peer)->connect({bytes.begin(), bytes.end()});
    }
  }
  const std::scoped_lock lock(tracker_->mutex);
  tracker_->connecting = false;
  return absl::OkStatus();
}

void Mesh::Interrupt() {
  const std::scoped_lock lock(tracker_->mutex);
  tracker_->interrupted = true;
  for (UnboundBuffer* buffer : tracker_->buffers) {
    buffer->abortWaitRecv();
    buffer->abortWaitSend();
  }
  // Only then: closing discards what a slower peer has yet to receive.
  for (int peer = 0; tracker_->connecting && peer < size; ++peer) {
    if (peer != rank) tracker_->inner->getPair(peer)->close();
  }
}

}  // namespace muster::internal
#endif  // USE_GLOO
