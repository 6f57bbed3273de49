#include "comm/operation.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::StrCat;
using Kind = Operation::Kind;
using wire::Invalid;

bool Reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce ||
         kind == Kind::kReduceScatter;
}

bool HasRoot(Kind kind) {
  return kind == Kind::kReduce || kind == Kind::kBroadcast ||
         kind == Kind::kGather || kind == Kind::kScatter;
}

std::string Where(int device) {
  return device == kHost ? "in host memory" : StrCat("on GPU ", device);
}

// Checks a side that must hold `parts` times the model, if this rank has it.
absl::Status CheckSide(std::string_view side, const Operation::Buffers& buffers,
                       const Buffer& model, size_t parts) {
  for (const Buffer& buffer : buffers) {
    if (buffer.type() != model.type() ||
        buffer.count() != parts * model.count()) {
      return Invalid("the ", side, " is ", Describe(buffer), ", but must have ",
                     parts * model.count(), " elements of ",
                     NameOf(model.type()));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTransfers(const Operation& operation, int rank, int size) {
  std::vector<std::string> own[2];
  for (const int side : {0, 1}) {
    const std::vector<int>& peers = side == 0 ? operation.to : operation.from;
    for (size_t i = 0; i < peers.size(); ++i) {
      if (peers[i] < 0 || peers[i] >= size) {
        return Invalid("peer ", peers[i], " is out of range: ranks are 0 to ",
                       size - 1);
      }
      if (peers[i] != rank) continue;
      own[side].push_back(
          Describe((side == 0 ? operation.inputs : operation.outputs)[i]));
    }
  }
  if (own[0] == own[1]) return absl::OkStatus();
  return Invalid("a send to oneself needs a like receive in the same Batch");
}

absl::Status CheckLists(const Operation& operation, int rank, int size) {
  for (const auto* side : {&operation.inputs, &operation.outputs}) {
    if (std::ssize(*side) != size) {
      return Invalid("a list has ", side->size(), " parts for ", size,
                     " ranks");
    }
    for (const Buffer& part : *side) {
      if (part.type() != operation.model.type()) {
        return Invalid("the parts differ in type");
      }
    }
  }
  if (operation.inputs[rank].count() == operation.outputs[rank].count()) {
    return absl::OkStatus();
  }
  return Invalid("this rank's own input and output parts differ in size");
}

absl::Status CheckSizes(const Operation& operation, int rank, int size) {
  const Kind kind = operation.kind;
  if (kind == Kind::kTransfers) return CheckTransfers(operation, rank, size);
  if (kind == Kind::kAllToAllList) return CheckLists(operation, rank, size);
  if (operation.root < 0 || operation.root >= size) {
    return Invalid("the root is out of range: ranks are 0 to ", size - 1);
  }
  if (operation.is_list && std::ssize(operation.inputs) != size) {
    return Invalid("the list has ", operation.inputs.size(), " parts for ",
                   size, " ranks");
  }
  if (kind == Kind::kAllToAll && operation.model.count() % size != 0) {
    return Invalid("the input does not divide into ", size, " equal parts");
  }
  const bool scatters = kind == Kind::kScatter || kind == Kind::kReduceScatter;
  const bool gathers = kind == Kind::kGather || kind == Kind::kAllGather;
  MUSTER_RETURN_IF_ERROR(CheckSide("input", operation.inputs, operation.model,
                                   scatters && !operation.is_list ? size : 1));
  return CheckSide("output", operation.outputs, operation.model,
                   gathers ? size : 1);
}

std::string Counts(const Operation::Buffers& parts) {
  return absl::StrJoin(parts, ",", [](std::string* out, const Buffer& part) {
    absl::StrAppend(out, part.count());
  });
}

}  // namespace

absl::Status CheckBuffer(const Buffer& buffer, bool is_output, int device) {
  size_t bytes = SizeOf(buffer.type());
  for (const int64_t extent : buffer.shape()) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      return Invalid(Describe(buffer), " is not a possible shape");
    }
  }
  if (bytes == 0) return absl::OkStatus();
  if (buffer.data() == nullptr) return Invalid("a buffer's data is null");
  if (is_output && !buffer.writable()) return Invalid("an output is read-only");
  if (buffer.device() != device) {
    return Invalid("a buffer is ", Where(buffer.device()),
                   ", but this communicator's are ", Where(device));
  }
  return absl::OkStatus();
}

absl::Status Validate(const Operation& operation, int rank, int size,
                      int device) {
  if (operation.staged) device = kHost;
  absl::Status status;
  for (const Buffer& input : operation.inputs) {
    status.Update(CheckBuffer(input, false, device));
  }
  for (const Buffer& output : operation.outputs) {
    status.Update(CheckBuffer(output, true, device));
  }
  if (status.ok()) status = CheckSizes(operation, rank, size);
  if (status.ok()) return status;
  return wire::Annotate(
      StrCat("rank ", rank, " called ", Describe(operation), ": "), status);
}

std::string Describe(const Buffer& buffer) {
  return StrCat(NameOf(buffer.type()), "[", absl::StrJoin(buffer.shape(), ","),
                "]");
}

std::string Describe(const Operation& operation) {
  constexpr std::string_view kNames[] = {
      "AllReduce",    "Reduce",  "Broadcast",     "AllGather",
      "Gather",       "Scatter", "ReduceScatter", "AllToAll",
      "AllToAllList", "Barrier", "Close",         "Batch"};
  const Kind kind = operation.kind;
  std::vector<std::string> arguments;
  if (kind == Kind::kTransfers) {
    for (size_t i = 0; i < operation.to.size(); ++i) {
      arguments.push_back(StrCat("Send(", Describe(operation.inputs[i]),
                                 ", to=", operation.to[i], ")"));
    }
    for (size_t i = 0; i < operation.from.size(); ++i) {
      arguments.push_back(StrCat("Recv(", Describe(operation.outputs[i]),
                                 ", from=", operation.from[i], ")"));
    }
    if (arguments.size() == 1) return arguments[0];
  } else if (kind == Kind::kAllToAllList) {
    arguments.emplace_back(NameOf(operation.model.type()));
  } else if (kind != Kind::kBarrier && kind != Kind::kClose) {
    arguments.push_back(Describe(operation.model));
    if (Reduces(kind)) arguments.emplace_back(NameOf(operation.op));
    if (HasRoot(kind)) arguments.push_back(StrCat("root=", operation.root));
  }
  return StrCat(kNames[static_cast<int>(kind)], "(",
                wire::FormatList(arguments, arguments.size()), ")",
                operation.staged ? " for strings" : "");
}

std::string DescribeInFull(const Operation& operation) {
  if (!operation.traffic.empty()) {
    std::vector<std::string> parts;
    parts.reserve(operation.traffic.size());
    for (const auto& [peer, traffic] : operation.traffic) {
      parts.push_back(StrCat("rank ", peer, ": ", traffic.sends(), " sent, ",
                             traffic.receives(), " received"));
    }
    return StrCat("Close() after messages with ",
                  wire::FormatList(parts, parts.size(), " and "));
  }
  if (operation.kind != Kind::kAllToAllList) return Describe(operation);
  return StrCat(Describe(operation), " sending {", Counts(operation.inputs),
                "} and receiving {", Counts(operation.outputs), "} elements");
}

uint64_t Mix(uint64_t hash, uint64_t value) {
  // Odd multipliers and shifts are one to one, so no difference is lost.
  hash = (hash + value + 1) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  return hash ^ hash >> 29;
}

uint64_t Hash(const Buffer& buffer) {
  uint64_t hash = Mix(0, static_cast<uint64_t>(buffer.type()));
  for (const int64_t extent : buffer.shape()) hash = Mix(hash, extent);
  return hash;
}

uint64_t Hash(const Operation& operation) {
  uint64_t hash =
      Mix(Hash(operation.model), static_cast<uint64_t>(operation.kind));
  hash = Mix(Mix(hash, static_cast<uint64_t>(operation.op)), operation.root);
  return Mix(hash, operation.staged ? 1 : 0);
}

uint64_t Balance(const Operation& operation, int rank) {
  uint64_t balance = 0;
  for (const auto& [peer, traffic] : operation.traffic) {
    balance += Mix(Mix(0, rank), peer) * traffic.sends();
    balance -= Mix(Mix(0, peer), rank) * traffic.receives();
  }
  if (operation.kind != Kind::kAllToAllList) return balance;
  for (size_t peer = 0; peer < operation.inputs.size(); ++peer) {
    balance += Mix(Mix(Mix(0, rank), peer), operation.inputs[peer].count());
    balance -= Mix(Mix(Mix(0, peer), rank), operation.outputs[peer].count());
  }
  return balance;
}

absl::Status Disagreement(uint64_t number,
                          const std::vector<std::string>& descriptions) {
  std::map<std::string_view, std::vector<int>> callers;
  for (int rank = 0; rank < std::ssize(descriptions); ++rank) {
    callers[descriptions[rank]].push_back(rank);
  }
  std::vector<std::string> parts;
  for (int rank = 0; rank < std::ssize(descriptions); ++rank) {
    const std::vector<int>& ranks = callers[descriptions[rank]];
    if (ranks.front() != rank) continue;
    parts.push_back(
        StrCat(wire::FormatRanks(ranks), " called ", descriptions[rank]));
  }
  return Invalid("ranks disagree at collective ", number, ": ",
                 wire::FormatList(parts, parts.size(), "; "));
}

}  // namespace muster::internal
