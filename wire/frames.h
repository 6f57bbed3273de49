// Packs messages into frames of bounded size, and unpacks them.
//
// Encoded protobuf fields can be concatenated, so a frame is built from pieces
// that were encoded earlier, and a piece that many links carry is encoded once.
// Nothing here blocks or is thread-safe.
#ifndef MUSTER_WIRE_FRAMES_H_
#define MUSTER_WIRE_FRAMES_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "muster/v1/link.pb.h"
#include "wire/limits.h"

namespace muster::wire {

// Appends the encoding of a bytes or message field.
void AppendField(absl::Cord& out, int field, const absl::Cord& value);

// Appends the encoding of an unsigned or boolean field.
void AppendNumber(absl::Cord& out, int field, uint64_t value);

// One request of one member.
struct Call {
  uint64_t member = 0;
  uint64_t number = 0;
  auto operator<=>(const Call&) const = default;
};

// Returns a ServerFrame with one reply, which shares the memory of `result`.
absl::Cord EncodeReply(absl::Span<const Call> calls, const absl::Cord& result);

// Errors after which a link is closed: in its first frame, and in any batch.
absl::Status CheckHello(const v1::ClientFrame& frame);
absl::Status CheckBatch(const v1::Batch& batch);

// What is waiting to be written to one link.
class Outbox {
 public:
  Outbox() : Outbox(kNetworkFrame) {}
  // A message that does not fit in `frame_bytes` goes in chunks.
  explicit Outbox(size_t frame_bytes);

  // Queues encoded fields of a ClientFrame or ServerFrame. Messages keep their
  // order, except that one over kMaxFrame lets later ones pass.
  void Push(absl::Cord message);

  // Returns the next frame: whole messages first, then a chunk if one fits.
  absl::Cord TakeFrame();

  bool empty() const {
    return ordered_.empty() && bulk_.empty() && cut_.empty();
  }
  size_t bytes() const { return bytes_; }

 private:
  size_t room_;
  std::list<absl::Cord> ordered_;
  std::list<absl::Cord> bulk_;
  absl::Cord cut_;     // The rest of the message that is going in chunks.
  size_t offset_ = 0;  // How much of it has gone.
  bool cut_is_ordered_ = false;
  size_t bytes_ = 0;
};

// Decodes the frames of one link.
class Inbox {
 public:
  // Decodes `bytes` into `frame`, and merges into it the oversize frame that
  // they complete, if any. After an error, the link must be closed.
  template <typename Frame>
  absl::Status Decode(const absl::Cord& bytes, Frame& frame) {
    absl::Status status = Parse(bytes, frame);
    if (!status.ok() || !frame.has_chunk()) return status;
    const v1::Chunk chunk = frame.chunk();
    frame.clear_chunk();
    return Add(chunk, frame);
  }

 private:
  static absl::Status Parse(const absl::Cord& bytes,
                            google::protobuf::MessageLite& frame);
  absl::Status Add(const v1::Chunk& chunk,
                   google::protobuf::MessageLite& frame);

  absl::Cord partial_;
};

}  // namespace muster::wire

#endif  // MUSTER_WIRE_FRAMES_H_
