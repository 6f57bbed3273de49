#ifdef USE_GLOO
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/gloo/mesh.h"
#include "comm/plugin.h"
#include "gloo/allgather.h"
#include "gloo/allreduce.h"
#include "gloo/broadcast.h"
#include "gloo/reduce.h"
#include "gloo/types.h"

namespace muster::internal {
namespace {

using Kind = Primitive::Kind;

// Gloo's own collectives have the prefixes up to 8.
constexpr uint8_t kExchangeSlot = 0x40;
constexpr uint8_t kTransferSlot = 0x41;

// Up to this size, sending to every peer at once beats going round a ring.
constexpr size_t kLargestDirect = 16 << 10;

// Gloo writes with writev(), so a dead peer would kill the process. The threads
// that get here are muster's, and Gloo's inherits the mask.
void BlockSigpipe() {
  [[maybe_unused]] thread_local const int kBlocked = [] {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return pthread_sigmask(SIG_BLOCK, &set, nullptr);
  }();
}

absl::Status Guard(const auto& run) {
  BlockSigpipe();
  try {
    return run();
  } catch (const std::exception& error) {
    return absl::UnavailableError(std::string("Gloo failed: ") + error.what());
  }
}

class GlooBackend final : public Backend {
 public:
  absl::Status Connect(Rendezvous& rendezvous) override {
    {
      const std::scoped_lock lock(mutex_);
      if (aborted_) return absl::CancelledError("Gloo was aborted");
      mesh_ = std::make_shared<Mesh>(rendezvous.rank(), rendezvous.size());
    }
    return Guard([&] { return mesh_->Connect(rendezvous); });
  }

  bool Supports(Kind kind, DataType type, size_t count) const override {
    return kind != Kind::kReduceScatter &&
           count * SizeOf(type) * mesh_->size > kLargestDirect;
  }

  absl::Status Run(const Primitive& primitive) override {
    return Guard([&] {
      // Gloo needs only the size of an element, as `combine` knows its type.
      switch (SizeOf(primitive.type)) {
        case 1:
          RunAs<uint8_t>(primitive);
          break;
        case 2:
          RunAs<uint16_t>(primitive);
          break;
        case 4:
          RunAs<uint32_t>(primitive);
          break;
        default:
          RunAs<uint64_t>(primitive);
      }
      return absl::OkStatus();
    });
  }

  absl::Status Deliver(const Message& message) override {
    return Guard([&] {
      Exchange({message}, kTransferSlot);
      return absl::OkStatus();
    });
  }

  void Abort() override {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
    if (mesh_ != nullptr) mesh_->Interrupt();
  }

 private:
  void Exchange(const std::vector<Message>& messages, uint8_t prefix) {
    const uint64_t slot = gloo::Slot::build(prefix, 0);
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
    for (const Message& message : messages) {
      auto& buffer = *buffers.emplace_back(
          mesh_->createUnboundBuffer(message.data, message.bytes));
      message.is_send ? buffer.send(message.peer, slot)
                      : buffer.recv(message.peer, slot);
    }
    for (size_t i = 0; i < messages.size(); ++i) {
      messages[i].is_send ? buffers[i]->waitSend() : buffers[i]->waitRecv();
    }
  }

  template <typename T>
  void RunAs(const Primitive& primitive) {
    T* const input = static_cast<T*>(const_cast<void*>(primitive.input));
    T* output = static_cast<T*>(primitive.output);
    const size_t count = primitive.count;
    if (primitive.kind == Kind::kAllReduce) {
      gloo::AllreduceOptions options(mesh_);
      if (input != output) options.setInput(input, count);
      options.setOutput(output, count);
      options.setReduceFunction(primitive.combine);
      gloo::allreduce(options);
    } else if (primitive.kind == Kind::kReduce) {
      // Gloo uses an output as scratch on every rank.
      std::unique_ptr<T[]> scratch;
      if (output == nullptr) {
        scratch = std::make_unique_for_overwrite<T[]>(count);
        output = scratch.get();
      }
      gloo::ReduceOptions options(mesh_);
      if (input != output) options.setInput(input, count);
      options.setOutput(output, count);
      options.setRoot(primitive.root);
      options.setReduceFunction(primitive.combine);
      gloo::reduce(options);
    } else if (primitive.kind == Kind::kBroadcast) {
      gloo::BroadcastOptions options(mesh_);
      options.setOutput(output, count);
      options.setRoot(primitive.root);
      gloo::broadcast(options);
    } else if (primitive.kind == Kind::kAllGather) {
      gloo::AllgatherOptions options(mesh_);
      if (input != output + mesh_->rank * count) options.setInput(input, count);
      options.setOutput(output, count * mesh_->size);
      gloo::allgather(options);
    } else {
      Exchange(primitive.messages, kExchangeSlot);
    }
  }

  std::mutex mutex_;
  std::shared_ptr<Mesh> mesh_;
  bool aborted_ = false;
};

}  // namespace
}  // namespace muster::internal

muster::Backend* MusterNewBackend() {
  return new muster::internal::GlooBackend;
}
#endif  // USE_GLOO
