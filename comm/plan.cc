#include "comm/plan.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "comm/arithmetic.h"

namespace muster::internal {
namespace {

using Kind = Operation::Kind;
using Native = Primitive::Kind;

bool AveragesIntegers(const Operation& operation) {
  return operation.op == ReduceOp::kAverage &&
         operation.model.type() < DataType::kFloat16;
}

class Planner {
 public:
  Planner(const Operation& operation, Target& target)
      : operation_(operation),
        target_(target),
        rank_(target.rank),
        size_(target.size),
        count_(operation.model.count()),
        inputs_(operation.inputs),
        outputs_(operation.outputs) {}

  absl::StatusOr<Plan> Make() {
    if (count_ == 0 && operation_.is_collective() &&
        operation_.kind != Kind::kAllToAllList) {
      return Plan();
    }
    if (operation_.staged && !target_.on_host) MoveToDevice();
    switch (operation_.kind) {
      case Kind::kAllReduce:
      case Kind::kReduce:
      case Kind::kReduceScatter:
        if (!Reduce()) {
          return absl::UnimplementedError(absl::StrCat(
              Describe(operation_), ": NCCL cannot do that to this type"));
        }
        break;
      case Kind::kBroadcast:
        Broadcast();
        break;
      case Kind::kAllGather:
        AllGather(inputs_[0], outputs_[0]);
        break;
      default:
        Move();
    }
    plan_.after.append_range(downloads_);
    return std::move(plan_);
  }

 private:
  Buffer Scratch(size_t count) {
    const DataType type = operation_.model.type();
    return {target_.Scratch(count * SizeOf(type)),
            type,
            {static_cast<int64_t>(count)}};
  }

  static LocalStep CopyStep(const Buffer& from, const Buffer& to) {
    return {LocalStep::Kind::kCopy, to.data(), from.data(), from.bytes()};
  }

  void CopyFirst(const Buffer& from, const Buffer& to) {
    if (from.data() != to.data() && from.bytes() > 0) {
      plan_.before.push_back(CopyStep(from, to));
    }
  }

  Buffer Staged(const Buffer& buffer) {
    Buffer copy(target_.Scratch(buffer.bytes()), buffer.type(), buffer.shape());
    CopyFirst(buffer, copy);
    return copy;
  }

  void MoveToDevice() {
    for (Buffer& input : inputs_) input = Staged(input);
    for (Buffer& output : outputs_) {
      const Buffer host = std::exchange(output, Scratch(output.count()));
      if (host.bytes() > 0) downloads_.push_back(CopyStep(output, host));
    }
  }

  // `input`, or a copy of it if writing the outputs could change it.
  Buffer Apart(const Buffer& input) {
    const bool overlaps = std::ranges::any_of(
        outputs_, [&](const Buffer& output) { return Overlap(input, output); });
    return overlaps ? Staged(input) : input;
  }

  // The part of a side that belongs to `rank`.
  Buffer Part(const Operation::Buffers& side, int rank) const {
    if (std::ssize(side) == size_) return side[rank];
    const auto each = static_cast<int64_t>(side[0].count()) / size_;
    return side[0].Slice(rank * each, each);
  }

  bool Has(Native kind) const {
    return target_.Supports(kind, operation_.model.type(), count_);
  }

  void Use(Native kind, const Buffer& input, const Buffer& output) {
    const ReduceOp op = operation_.op;
    plan_.primitive = {
        .kind = kind,
        .input = input.data(),
        .output = output.data(),
        .count = count_,
        .type = operation_.model.type(),
        .op = target_.on_host && op == ReduceOp::kAverage ? ReduceOp::kSum : op,
        .root = operation_.root,
        .combine = CombineFor(operation_.model.type(), op),
    };
  }

  void Post(const Buffer& data, int peer, bool is_send) {
    if (data.bytes() == 0) return;
    plan_.primitive.messages.push_back(
        {peer, is_send, data.data(), data.bytes()});
  }

  // Sends sent(peer) to every peer and receives received(peer) from it. Either
  // may give an empty buffer. Nothing sent may overlap anything received.
  void Exchange(const auto& sent, const auto& received) {
    for (int step = 1; step < size_; ++step) {
      const int from = (rank_ + size_ - step) % size_;
      const int to = (rank_ + step) % size_;
      Post(received(from), from, false);
      Post(sent(to), to, true);
    }
    CopyFirst(sent(rank_), received(rank_));
  }

  void Broadcast() {
    const int root = operation_.root;
    const Buffer data = rank_ == root ? inputs_[0] : outputs_[0];
    if (Has(Native::kBroadcast)) {
      Use(Native::kBroadcast, data, data);
    } else {
      Exchange([&](int) { return rank_ == root ? data : Buffer(); },
               [&](int from) { return from == root ? data : Buffer(); });
    }
  }

  void AllGather(Buffer input, const Buffer& output) {
    if (input.data() != Part({output}, rank_).data() &&
        Overlap(input, output)) {
      input = Staged(input);
    }
    if (Has(Native::kAllGather)) {
      Use(Native::kAllGather, input, output);
    } else {
      Exchange([&](int) { return input; },
               [&](int from) { return Part({output}, from); });
    }
  }

  // The operations that only move parts from rank to rank.
  void Move() {
    for (Buffer& input : inputs_) input = Apart(input);
    const int root = operation_.root;
    const auto input_part = [&](int to) {
      return inputs_.empty() ? Buffer() : Part(inputs_, to);
    };
    const auto output_part = [&](int from) {
      return outputs_.empty() ? Buffer() : Part(outputs_, from);
    };
    switch (operation_.kind) {
      case Kind::kGather:
        Exchange([&](int to) { return to == root ? inputs_[0] : Buffer(); },
                 output_part);
        break;
      case Kind::kScatter:
        Exchange(input_part, [&](int from) {
          return from == root ? outputs_[0] : Buffer();
        });
        break;
      case Kind::kTransfers:
        Transfers();
        break;
      default:
        Exchange(input_part, output_part);
    }
  }

  void Transfers() {
    size_t own = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const int to = operation_.to[i];
      if (to != rank_) {
        Post(inputs_[i], to, true);
        continue;
      }
      while (operation_.from[own] != rank_) ++own;
      CopyFirst(inputs_[i], outputs_[own++]);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (operation_.from[i] != rank_) {
        Post(outputs_[i], operation_.from[i], false);
      }
    }
  }

  // The inputs as one buffer.
  Buffer Joined() {
    if (inputs_.size() == 1) return inputs_[0];
    Buffer all = Scratch(count_ * size_);
    for (int rank = 0; rank < size_; ++rank) {
      CopyFirst(inputs_[rank], Part({all}, rank));
    }
    return all;
  }

  bool Reduce() {
    const Kind kind = operation_.kind;
    const Native native = kind == Kind::kAllReduce ? Native::kAllReduce
                          : kind == Kind::kReduce  ? Native::kReduce
                                                   : Native::kReduceScatter;
    const Buffer output = outputs_.empty() ? Buffer() : outputs_[0];
    // A library's sum would wrap. NCCL's is let through where that is unlikely.
    const bool exact =
        AveragesIntegers(operation_) &&
        (target_.on_host || SizeOf(operation_.model.type()) == 1);
    const bool averages =
        target_.on_host && operation_.op == ReduceOp::kAverage && !exact;
    // A sum of float16 overflows long before their average does.
    const bool divides_first =
        averages && operation_.model.type() == DataType::kFloat16;
    if (divides_first) {
      for (Buffer& input : inputs_) {
        input = Staged(input);
        plan_.before.push_back(
            {LocalStep::Kind::kDivide, input.data(), nullptr, input.bytes()});
      }
    }
    if (Has(native) && !exact) {
      const Buffer input = Joined();
      const bool in_place =
          kind != Kind::kReduceScatter && input.data() == output.data();
      Use(native, in_place ? input : Apart(input), output);
    } else if (target_.on_host) {
      CollectAndFold(output);
    } else {
      return false;
    }
    if (averages && !divides_first && !outputs_.empty()) {
      plan_.after.push_back(
          {LocalStep::Kind::kDivide, output.data(), nullptr, output.bytes()});
    }
    return true;
  }

  // Brings every rank's part to those who need the result.
  void CollectAndFold(const Buffer& output) {
    const Buffer parts = outputs_.empty() ? Buffer() : Scratch(count_ * size_);
    const auto place = [&](int from) { return Part({parts}, from); };
    if (operation_.kind == Kind::kAllReduce) {
      AllGather(inputs_[0], parts);
    } else if (operation_.kind == Kind::kReduceScatter) {
      Exchange([&](int to) { return Part(inputs_, to); }, place);
    } else {
      Exchange(
          [&](int to) { return to == operation_.root ? inputs_[0] : Buffer(); },
          place);
    }
    if (outputs_.empty()) return;
    plan_.after.push_back(
        {LocalStep::Kind::kFold, output.data(), parts.data(), output.bytes()});
  }

  const Operation& operation_;
  Target& target_;
  const int rank_;
  const int size_;
  const size_t count_;
  Operation::Buffers inputs_;
  Operation::Buffers outputs_;
  std::vector<LocalStep> downloads_;
  Plan plan_;
};

}  // namespace

absl::StatusOr<Plan> MakePlan(const Operation& operation, Target& target) {
  return Planner(operation, target).Make();
}

void RunOnHost(const std::vector<LocalStep>& steps, const Operation& operation,
               int size) {
  const DataType type = operation.model.type();
  for (const LocalStep& step : steps) {
    const size_t count = step.bytes / SizeOf(type);
    if (step.kind == LocalStep::Kind::kDivide) {
      Divide(step.to, count, type, size);
      continue;
    }
    if (step.kind == LocalStep::Kind::kCopy || size == 1) {
      std::memcpy(step.to, step.from, step.bytes);
      continue;
    }
    if (AveragesIntegers(operation)) {
      AverageIntegers(step.to, step.from, count, type, size);
      continue;
    }
    const Combine combine = CombineFor(type, operation.op);
    for (int rank = 1; rank < size; ++rank) {
      combine(step.to, rank == 1 ? step.from : step.to,
              static_cast<const char*>(step.from) + rank * step.bytes, count);
    }
  }
}

bool Overlap(const Buffer& a, const Buffer& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data());
  const auto second = reinterpret_cast<uintptr_t>(b.data());
  return std::max(first, second) <
         std::min(first + a.bytes(), second + b.bytes());
}

}  // namespace muster::internal
