// How to give Communicator another way to move host memory.
#ifndef MUSTER_BACKEND_H_
#define MUSTER_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/buffer.h"
#include "muster/group.h"

namespace muster {

struct Message {
  int peer = 0;  // Never this rank.
  bool is_send = false;
  void* data = nullptr;
  size_t bytes = 0;  // Never 0.
};

// One collective step, on which all ranks have agreed. Buffers overlap only in
// the ways that are given.
struct Primitive {
  enum class Kind : uint8_t {
    // All of `messages` at once. Those of two ranks match in order.
    kExchange,
    kAllReduce,  // `input` may be `output`.
    kReduce,     // The same. Only the root has an output.
    kBroadcast,  // Of `output`, in place.
    kAllGather,  // `input` may be this rank's part of `output`.
    kReduceScatter,
  };

  Kind kind = Kind::kExchange;
  const void* input = nullptr;
  void* output = nullptr;
  // The elements of one rank's part. Never 0.
  size_t count = 0;
  DataType type = DataType::kUint8;
  ReduceOp op = ReduceOp::kSum;  // Never kAverage on the host.
  int root = 0;
  // Computes out[i] = a[i] op b[i]. `out` may be `a` or `b`.
  void (*combine)(void* out, const void* a, const void* b,
                  size_t count) = nullptr;
  std::vector<Message> messages;
};

// What a backend needs to connect its ranks.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The communicator's own group, whose rounds and store the backend may use.
  virtual const Group& group() const = 0;
  // Collective. Gives parts[r] to rank r, and returns what each gave this rank.
  virtual absl::StatusOr<std::vector<std::string>> Trade(
      const std::vector<std::string>& parts) = 0;
  // This host's IP address on its route to the coordinator.
  virtual absl::StatusOr<std::string> LocalAddress() = 0;
};

// One rank's end. muster supplies threads, deadlines and the comparison of
// calls, and composes the primitives that the backend lacks.
//
// Connect, Run and Deliver block. Run is called from one thread at a time;
// Deliver, meanwhile, from one thread for each peer and direction. Unavailable
// means that a peer's connection broke: muster then waits for the named cause.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::Status Connect(Rendezvous& rendezvous) = 0;
  // Must give the same answer on all ranks. kExchange is always needed.
  virtual bool Supports(Primitive::Kind kind, DataType type,
                        size_t count) const = 0;
  virtual absl::Status Run(const Primitive& primitive) = 0;
  // One point-to-point message, which must not match one of Run's.
  virtual absl::Status Deliver(const Message& message) = 0;
  // Makes calls that are blocked, and later ones, return soon. Any thread.
  virtual void Abort() = 0;
};

using BackendFactory =
    std::function<absl::StatusOr<std::unique_ptr<Backend>>()>;

// The table of backends. All are thread-safe, and a look-up never waits for a
// change. Removal does not affect communicators that exist.
absl::Status RegisterBackend(std::string_view name, BackendFactory factory);
absl::Status RemoveBackend(std::string_view name);
// NotFound, with the names that there are, if there is none of that name.
absl::StatusOr<BackendFactory> FindBackend(std::string_view name);

}  // namespace muster

#endif  // MUSTER_BACKEND_H_
