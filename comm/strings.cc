// Communicator's operations on byte strings, composed from those on buffers.
#include <cstring>
#include <utility>

#include "comm/comm.h"
#include "muster/communicator.h"
#include "wire/error.h"

namespace muster {
namespace {

using internal::Comm;
using Kind = internal::Operation::Kind;
using Side = internal::Operation::Buffers;
using Strings = Communicator::Strings;

constexpr size_t kLengthSize = sizeof(uint64_t);

std::string EncodeLength(uint64_t length) {
  return {reinterpret_cast<const char*>(&length), kLengthSize};
}

uint64_t TakeLength(std::string_view& bytes) {
  uint64_t length = 0;
  bytes.remove_prefix(
      bytes.copy(reinterpret_cast<char*>(&length), kLengthSize));
  return length;
}

std::string Pack(const Strings& values) {
  std::string packed;
  for (const std::string& value : values) {
    absl::StrAppend(&packed, EncodeLength(value.size()), value);
  }
  return packed;
}

Strings Unpack(std::string_view packed) {
  Strings values;
  while (!packed.empty()) {
    const uint64_t length = TakeLength(packed);
    packed.remove_prefix(values.emplace_back(packed.substr(0, length)).size());
  }
  return values;
}

// `size` bytes that the backend can use, which begin with `content`.
absl::StatusOr<Buffer> Stage(Comm& comm, std::string_view content,
                             size_t size) {
  absl::StatusOr<std::shared_ptr<void>> memory = comm.AllocateHost(size + 1);
  if (!memory.ok()) return comm.Fail(memory.status());
  char* data = static_cast<char*>(memory->get());
  const size_t copied = content.copy(data, size);
  std::memset(data + copied, 0, size - copied);
  return Buffer(data, DataType::kUint8, {static_cast<int64_t>(size)})
      .OwnedBy(*memory);
}

std::string_view View(const Buffer& buffer) {
  return {static_cast<const char*>(buffer.data()), buffer.bytes()};
}

absl::Status Run(Comm& comm, Kind kind, Side inputs, Side outputs,
                 const Buffer& model, int root = 0) {
  return comm
      .Start({kind,
              std::move(inputs),
              std::move(outputs),
              model,
              {},
              root,
              nullptr,
              false,
              {},
              {},
              /*staged=*/true})
      .Wait();
}

absl::StatusOr<std::string> BroadcastBytes(Comm& comm, std::string_view value,
                                           size_t size, int root) {
  const bool is_root = comm.rank() == root;
  MUSTER_ASSIGN_OR_RETURN(const Buffer data,
                          Stage(comm, is_root ? value : "", size));
  MUSTER_RETURN_IF_ERROR(Run(comm, Kind::kBroadcast,
                             is_root ? Side{data} : Side(),
                             is_root ? Side() : Side{data}, data, root));
  return std::string(View(data));
}

// Sends given[r] to rank r, and returns what came from each. The sizes go
// first.
absl::StatusOr<Strings> TradeBytes(Comm& comm,
                                   const std::vector<std::string_view>& given) {
  std::string lengths;
  Side inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    lengths += EncodeLength(given[i].size());
    if (i > 0 && given[i].data() == given[i - 1].data()) {
      inputs.push_back(inputs.back());
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(inputs.emplace_back(),
                            Stage(comm, given[i], given[i].size()));
  }
  MUSTER_ASSIGN_OR_RETURN(const Buffer sent,
                          Stage(comm, lengths, lengths.size()));
  MUSTER_ASSIGN_OR_RETURN(const Buffer got, Stage(comm, "", lengths.size()));
  MUSTER_RETURN_IF_ERROR(Run(comm, Kind::kAllToAll, {sent}, {got}, sent));

  Side outputs;
  for (std::string_view rest = View(got); !rest.empty();) {
    MUSTER_ASSIGN_OR_RETURN(outputs.emplace_back(),
                            Stage(comm, "", TakeLength(rest)));
  }
  MUSTER_RETURN_IF_ERROR(
      Run(comm, Kind::kAllToAllList, inputs, outputs, Buffer()));
  Strings received;
  for (const Buffer& output : outputs) received.emplace_back(View(output));
  return received;
}

}  // namespace

absl::StatusOr<std::string> Communicator::BroadcastString(
    std::string_view value, int root, std::optional<size_t> fixed_size) {
  const size_t room = fixed_size.value_or(0);
  const std::string head =
      EncodeLength(value.size()).append(value.substr(0, room));
  MUSTER_ASSIGN_OR_RETURN(
      const std::string first,
      BroadcastBytes(*comm_, head, kLengthSize + room, root));
  std::string_view rest = first;
  const uint64_t length = TakeLength(rest);
  if (length <= room) return std::string(rest.substr(0, length));
  if (!fixed_size) return BroadcastBytes(*comm_, value, length, root);
  return wire::Invalid("the string of rank ", root, " is ", length,
                       " bytes, but the fixed size is ", room);
}

absl::StatusOr<Strings> Communicator::BroadcastStrings(const Strings& values,
                                                       int root) {
  MUSTER_ASSIGN_OR_RETURN(
      const std::string packed,
      BroadcastString(rank() == root ? Pack(values) : "", root));
  return Unpack(packed);
}

absl::StatusOr<std::vector<Strings>> Communicator::AllGatherStrings(
    const Strings& values) {
  const std::string packed = Pack(values);
  MUSTER_ASSIGN_OR_RETURN(
      const Strings all,
      TradeBytes(*comm_, std::vector<std::string_view>(size(), packed)));
  std::vector<Strings> lists;
  lists.reserve(all.size());
  for (const std::string& each : all) lists.push_back(Unpack(each));
  return lists;
}

absl::StatusOr<std::string> Communicator::ScatterStrings(const Strings& values,
                                                         int root) {
  // This also makes the ranks compare their roots.
  MUSTER_ASSIGN_OR_RETURN(
      const std::string encoded,
      BroadcastBytes(*comm_, EncodeLength(values.size()), kLengthSize, root));
  std::string_view rest = encoded;
  if (const uint64_t count = TakeLength(rest);
      std::cmp_not_equal(count, size())) {
    return wire::Invalid("rank ", root, " has ", count, " strings for ", size(),
                         " ranks");
  }
  std::vector<std::string_view> given(size());
  if (rank() == root) given.assign(values.begin(), values.end());
  MUSTER_ASSIGN_OR_RETURN(Strings received, TradeBytes(*comm_, given));
  return std::move(received[root]);
}

}  // namespace muster
