// What the two ends of a gRPC stream share.
#ifndef MUSTER_TRANSPORT_GRPC_LINK_H_
#define MUSTER_TRANSPORT_GRPC_LINK_H_

#include <grpcpp/alarm.h>
#include <grpcpp/grpcpp.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "transport/link.h"
#include "wire/limits.h"

namespace muster::transport {

// HTTP/2's window. One that grows by probing costs a ping for every few frames.
inline constexpr int kWindowBytes = 2 * wire::kMaxFrame;

// Every tag on our completion queues is one of these.
using Completion = std::function<void(bool ok)>;

// Runs completions until the queue has been shut down and is empty.
inline void RunCompletions(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) {
    // A copy, because the completion may destroy the link that holds it.
    const Completion completion = *static_cast<Completion*>(tag);
    completion(ok);
  }
}

// Shares the cord's memory.
inline grpc::ByteBuffer ToByteBuffer(absl::Cord cord) {
  constexpr size_t kWorthSharing = 4096;
  if (cord.size() < kWorthSharing) {
    const std::string_view flat = cord.Flatten();
    const grpc::Slice slice(flat.data(), flat.size());
    return {&slice, 1};
  }
  using Owner = std::shared_ptr<const absl::Cord>;
  const auto owner = std::make_shared<const absl::Cord>(std::move(cord));
  std::vector<grpc::Slice> slices;
  for (const std::string_view piece : owner->Chunks()) {
    slices.emplace_back(
        const_cast<char*>(piece.data()), piece.size(),
        [](void* held) { delete static_cast<Owner*>(held); }, new Owner(owner));
  }
  return {slices.data(), slices.size()};
}

inline absl::Cord ToCord(const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  (void)buffer.Dump(&slices);  // An empty message has no slices.
  absl::Cord cord;
  for (const grpc::Slice& slice : slices) {
    // On the heap, as a short slice holds its bytes in itself.
    auto owner = std::make_unique<grpc::Slice>(slice);
    const std::string_view bytes(reinterpret_cast<const char*>(owner->begin()),
                                 owner->size());
    cord.Append(
        absl::MakeCordFromExternal(bytes, [owner = std::move(owner)] {}));
  }
  return cord;
}

// Owns itself. Once it is broken and has no operation outstanding, it finishes
// the call, tells its handler and is deleted.
template <typename Stream>
class GrpcLink : public Link {
 public:
  void Read() override {
    Begin([this] { stream_->Read(&incoming_, &on_read_); });
  }

  bool Write(absl::Cord frame) override {
    Begin([&] {
      writing_ = true;
      stream_->Write(ToByteBuffer(std::move(frame)), &on_written_);
    });
    return false;
  }

  void Yield() override {
    Begin([this] {
      alarm_.Set(&queue_, gpr_now(GPR_CLOCK_MONOTONIC), &on_turn_);
    });
  }

  void Close() override {
    const std::scoped_lock lock(mutex_);
    broken_ = true;
    if (writing_ || !CanFinishWhileReading()) Cancel();
    if (finishing_) return;
    if (outstanding_ == 0 || (!writing_ && CanFinishWhileReading())) Finish();
  }

 protected:
  explicit GrpcLink(grpc::CompletionQueue& queue) : queue_(queue) {}

  virtual void Cancel() = 0;
  virtual bool CanFinishWhileReading() const = 0;
  virtual void StartFinish(Completion* done) = 0;
  // Called once the call has finished. Returns why.
  virtual absl::Status Conclude() = 0;

  // The opening of the call counts as the first write.
  void Adopt(Stream* stream, std::unique_ptr<LinkHandler> handler) {
    stream_ = stream;
    handler_ = std::move(handler);
  }
  Completion& on_open() { return on_written_; }
  // Whether a frame has come.
  bool heard() const { return heard_; }

 private:
  void Begin(const auto& start) {
    const std::scoped_lock lock(mutex_);
    if (broken_) return;
    ++outstanding_;
    start();
  }

  void Finish() {
    finishing_ = true;
    ++outstanding_;
    StartFinish(&on_finished_);
  }

  void Complete(bool ok, bool is_write, const auto& tell) {
    std::unique_lock lock(mutex_);
    writing_ = writing_ && !is_write;
    const bool deliver = ok && !finishing_;
    // After a failed write, reading goes on: it may bring the peer's last
    // words, and a client's call does not finish while any are unread.
    broken_ = broken_ || (!ok && (!is_write || outstanding_ == 1));
    if (deliver) {
      lock.unlock();
      tell();
      lock.lock();
    }
    if (--outstanding_ > 0 || !broken_) return;
    if (!finishing_) {
      Finish();
      return;
    }
    lock.unlock();
    handler_->OnClosed(Conclude());
    delete this;
  }

  grpc::CompletionQueue& queue_;
  Stream* stream_ = nullptr;
  std::unique_ptr<LinkHandler> handler_;
  grpc::ByteBuffer incoming_;
  grpc::Alarm alarm_;
  std::atomic<bool> heard_ = false;

  std::mutex mutex_;
  int outstanding_ = 1;
  bool writing_ = true;
  bool broken_ = false;
  bool finishing_ = false;

  Completion on_read_ = [this](bool ok) {
    Complete(ok, false, [this] {
      heard_ = true;
      absl::Cord frame = ToCord(incoming_);
      incoming_.Clear();
      handler_->OnFrame(std::move(frame));
    });
  };
  Completion on_written_ = [this](bool ok) {
    Complete(ok, true, [this] { handler_->OnWritable(); });
  };
  Completion on_turn_ = [this](bool ok) {
    Complete(ok, false, [this] { handler_->OnTurn(); });
  };
  Completion on_finished_ = [this](bool) { Complete(false, false, [] {}); };
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_GRPC_LINK_H_
