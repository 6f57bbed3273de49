#include "wire/frames.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "google/protobuf/io/coded_stream.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::wire {
namespace {

using google::protobuf::io::CodedOutputStream;

// Room for the fields around a chunk's data.
constexpr size_t kChunkOverhead = 64;

static_assert(int{v1::ClientFrame::kChunkFieldNumber} ==
              int{v1::ServerFrame::kChunkFieldNumber});

void AppendTagAndVarint(absl::Cord& out, uint32_t tag, uint64_t value) {
  std::array<uint8_t, 16> buffer{};
  uint8_t* end = CodedOutputStream::WriteVarint32ToArray(tag, buffer.data());
  end = CodedOutputStream::WriteVarint64ToArray(value, end);
  out.Append(std::string_view(reinterpret_cast<const char*>(buffer.data()),
                              end - buffer.data()));
}

}  // namespace

void AppendField(absl::Cord& out, int field, const absl::Cord& value) {
  constexpr uint32_t kLengthDelimited = 2;
  AppendTagAndVarint(out, field << 3 | kLengthDelimited, value.size());
  out.Append(value);
}

void AppendNumber(absl::Cord& out, int field, uint64_t value) {
  AppendTagAndVarint(out, field << 3, value);
}

absl::Cord EncodeReply(absl::Span<const Call> calls, const absl::Cord& result) {
  // Reply and the field around it are encoded by hand, so that `result` is
  // shared rather than copied. Each tag is a field's number and wire type.
  using Out = CodedOutputStream;
  constexpr uint8_t kReplies = v1::ServerFrame::kRepliesFieldNumber << 3 | 2;
  constexpr uint8_t kMember = v1::Reply::kMembersFieldNumber << 3 | 1;
  constexpr uint8_t kNumber = v1::Reply::kNumbersFieldNumber << 3;
  constexpr uint8_t kResult = v1::Reply::kResultFieldNumber << 3 | 2;
  constexpr size_t kMostPerField = 11;

  size_t size = 1 + Out::VarintSize64(result.size()) + result.size();
  for (const Call call : calls) {
    size += 2 + sizeof(call.member) + Out::VarintSize64(call.number);
  }
  absl::InlinedVector<uint8_t, 4 * kMostPerField> head((2 + 2 * calls.size()) *
                                                       kMostPerField);
  uint8_t* end = head.data();
  *end++ = kReplies;
  end = Out::WriteVarint64ToArray(size, end);
  for (const Call call : calls) {
    *end++ = kMember;
    end = Out::WriteLittleEndian64ToArray(call.member, end);
    *end++ = kNumber;
    end = Out::WriteVarint64ToArray(call.number, end);
  }
  *end++ = kResult;
  end = Out::WriteVarint64ToArray(result.size(), end);

  absl::Cord message(std::string_view(
      reinterpret_cast<const char*>(head.data()), end - head.data()));
  message.Append(result);
  return message;
}

absl::Status CheckHello(const v1::ClientFrame& frame) {
  if (!frame.has_hello()) {
    return Invalid("the first frame has no hello");
  }
  const uint32_t version = frame.hello().version();
  if (version != kProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the client speaks version ", version,
                     " of the protocol, but the coordinator speaks version ",
                     kProtocolVersion, "; use one release of muster for both"));
  }
  return absl::OkStatus();
}

absl::Status CheckBatch(const v1::Batch& batch) {
  if (batch.member() == 0) return Invalid("a batch names no member");
  constexpr uint64_t kLimit = uint64_t{1} << 62;
  const auto in_range = [](uint64_t number) {
    return number != 0 && number < kLimit;
  };
  if (!std::ranges::all_of(batch.acks(), in_range) ||
      !std::ranges::all_of(batch.resume().open(), in_range) ||
      !std::ranges::all_of(batch.requests(), in_range, &v1::Request::number) ||
      batch.resume().next() >= kLimit) {
    return Invalid("request numbers are from 1 to 2^62");
  }
  return absl::OkStatus();
}

Outbox::Outbox(size_t frame_bytes) : room_(frame_bytes - kChunkOverhead) {}

void Outbox::Push(absl::Cord message) {
  if (message.empty()) return;
  bytes_ += message.size();
  if (message.size() > kMaxFrame - kChunkOverhead) {
    bulk_.push_back(std::move(message));
  } else if (!ordered_.empty() &&
             ordered_.back().size() + message.size() <= room_) {
    ordered_.back().Append(std::move(message));
  } else {
    ordered_.push_back(std::move(message));
  }
}

absl::Cord Outbox::TakeFrame() {
  const auto pop = [](std::list<absl::Cord>& queue) {
    absl::Cord first = std::move(queue.front());
    queue.pop_front();
    return first;
  };
  absl::Cord frame;
  if (!cut_is_ordered_ && !ordered_.empty() &&
      ordered_.front().size() <= room_) {
    frame = pop(ordered_);
    bytes_ -= frame.size();
    // No chunk may pass a message that may have been queued before it.
    if (!ordered_.empty()) return frame;
  }
  if (cut_.empty()) {
    if (empty()) return frame;
    cut_is_ordered_ = !ordered_.empty();
    cut_ = pop(cut_is_ordered_ ? ordered_ : bulk_);
  }

  const size_t size = std::min(room_ - frame.size(), cut_.size());
  absl::Cord chunk;
  AppendNumber(chunk, v1::Chunk::kTotalFieldNumber, offset_ + cut_.size());
  AppendNumber(chunk, v1::Chunk::kOffsetFieldNumber, offset_);
  AppendField(chunk, v1::Chunk::kDataFieldNumber, cut_.Subcord(0, size));
  AppendField(frame, v1::ClientFrame::kChunkFieldNumber, chunk);
  cut_.RemovePrefix(size);
  bytes_ -= size;
  offset_ += size;
  if (cut_.empty()) {
    cut_is_ordered_ = false;
    offset_ = 0;
  }
  return frame;
}

absl::Status Inbox::Parse(const absl::Cord& bytes,
                          google::protobuf::MessageLite& frame) {
  MUSTER_RETURN_IF_ERROR(CheckSize("the frame", bytes.size(), kMaxFrame));
  if (!frame.ParseFromString(bytes)) {
    return Invalid("the frame is not a valid ", frame.GetTypeName());
  }
  return absl::OkStatus();
}

absl::Status Inbox::Add(const v1::Chunk& chunk,
                        google::protobuf::MessageLite& frame) {
  const uint64_t total = chunk.total();
  MUSTER_RETURN_IF_ERROR(CheckSize("the chunked frame", total, kMaxMessage));
  if (chunk.offset() != partial_.size() ||
      partial_.size() + chunk.data().size() > total) {
    return Invalid("a chunk has ", chunk.data().size(), " bytes at offset ",
                   chunk.offset(), " of ", total, ", but ", partial_.size(),
                   " bytes came before it");
  }
  partial_.Append(chunk.data());
  if (partial_.size() == total &&
      !frame.MergeFromString(std::exchange(partial_, {}))) {
    return Invalid("the chunks are not a valid ", frame.GetTypeName());
  }
  return absl::OkStatus();
}

}  // namespace muster::wire
