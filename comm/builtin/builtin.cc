#include "comm/builtin/builtin.h"

#include <cstring>
#include <list>
#include <mutex>
#include <string>

#include "absl/strings/str_cat.h"
#include "wire/clock.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::internal {
namespace {

using Kind = Primitive::Kind;

std::string_view View(const void* data, size_t bytes) {
  return {static_cast<const char*>(data), bytes};
}

absl::Status Unload(const std::string& value, void* data, size_t bytes) {
  if (value.size() != bytes) {
    return absl::InternalError("a message is not of the agreed size");
  }
  std::memcpy(data, value.data(), bytes);
  return absl::OkStatus();
}

// Uses the group's rounds where one fits, and its queues for all else. The
// communicator keeps the deadlines, and its failure ends the group's waits.
class Builtin final : public Backend {
 public:
  absl::Status Connect(Rendezvous& rendezvous) override {
    group_ = rendezvous.group();
    return absl::OkStatus();
  }

  bool Supports(Kind kind, DataType type, size_t count) const override {
    const size_t bytes = count * SizeOf(type);
    return (kind == Kind::kBroadcast && bytes <= wire::kMaxValue) ||
           (kind == Kind::kAllGather &&
            bytes * group_.size() <= wire::kMaxValue);
  }

  absl::Status Run(const Primitive& primitive) override {
    const size_t bytes = primitive.count * SizeOf(primitive.type);
    char* const output = static_cast<char*>(primitive.output);
    if (primitive.kind == Kind::kBroadcast) {
      MUSTER_ASSIGN_OR_RETURN(
          const std::string value,
          Await(group_.BroadcastAsync(View(output, bytes), primitive.root,
                                      kNever)));
      return group_.rank() == primitive.root ? absl::OkStatus()
                                             : Unload(value, output, bytes);
    }
    if (primitive.kind == Kind::kAllGather) {
      MUSTER_ASSIGN_OR_RETURN(
          const std::string whole,
          Await(group_.ConcatenateAsync(View(primitive.input, bytes), kNever)));
      return Unload(whole, output, bytes * group_.size());
    }
    // A push never waits for the peer, so sending first cannot deadlock.
    for (const bool sends : {true, false}) {
      for (const Message& message : primitive.messages) {
        if (message.is_send == sends) {
          MUSTER_RETURN_IF_ERROR(Pass("all", message));
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Deliver(const Message& message) override {
    return Pass("one", message);
  }

  void Abort() override {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
    for (const auto& cancel : waits_) cancel();
  }

 private:
  // Waits for a call that Abort can cancel.
  template <typename R>
  R Await(Future<R> future) {
    std::unique_lock lock(mutex_);
    const auto entry =
        waits_.emplace(waits_.end(), [future] { future.Cancel(); });
    if (aborted_) future.Cancel();
    lock.unlock();
    R result = std::move(future).Get();
    lock.lock();
    waits_.erase(entry);
    return result;
  }

  absl::Status Pass(std::string_view channel, const Message& message) {
    const Store store = group_.store().WithTimeout(kNever);
    const int own = group_.rank();
    const std::string queue = absl::StrCat(
        channel, " from rank ", message.is_send ? own : message.peer,
        " to rank ", message.is_send ? message.peer : own);
    for (size_t offset = 0; offset < message.bytes; offset += wire::kMaxValue) {
      char* const data = static_cast<char*>(message.data) + offset;
      const size_t bytes = std::min(wire::kMaxValue, message.bytes - offset);
      if (message.is_send) {
        MUSTER_RETURN_IF_ERROR(
            Await(store.PushAsync(queue, View(data, bytes))));
        continue;
      }
      MUSTER_ASSIGN_OR_RETURN(const std::string item,
                              Await(store.PopAsync(queue)));
      MUSTER_RETURN_IF_ERROR(Unload(item, data, bytes));
    }
    return absl::OkStatus();
  }

  Group group_{nullptr};
  std::mutex mutex_;
  std::list<std::function<void()>> waits_;
  bool aborted_ = false;
};

}  // namespace

std::unique_ptr<Backend> NewBuiltinBackend() {
  return std::make_unique<Builtin>();
}

}  // namespace muster::internal
