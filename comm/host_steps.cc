#include "comm/host_steps.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "wire/error.h"

namespace muster::internal {
namespace {

using Kind = Operation::Kind;

// What each rank tells all others before a collective. A small input rides
// along, so that the comparison is the whole operation.
struct Preface {
  uint64_t hash = 0;
  uint64_t balance = 0;
  std::array<char, 240> input{};
};

// What precedes a point-to-point message.
struct Envelope {
  uint64_t hash = 0;
  std::array<char, 120> description{};
};

absl::Status Execute(const Operation& operation, HostTarget& target) {
  MUSTER_ASSIGN_OR_RETURN(const Plan plan, MakePlan(operation, target));
  RunOnHost(plan.before, operation, target.size);
  const Primitive& primitive = plan.primitive;
  if (primitive.kind != Primitive::Kind::kExchange ||
      !primitive.messages.empty()) {
    MUSTER_RETURN_IF_ERROR(target.backend().Run(primitive));
  }
  RunOnHost(plan.after, operation, target.size);
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<std::vector<T>> Share(T own, HostTarget& target) {
  std::vector<T> all(target.size);
  const Buffer input(&own, DataType::kUint8, {sizeof(T)});
  const Buffer output(all.data(), DataType::kUint8, {target.size, sizeof(T)});
  MUSTER_RETURN_IF_ERROR(Execute({.kind = Kind::kAllGather,
                                  .inputs = {input},
                                  .outputs = {output},
                                  .model = input},
                                 target));
  return all;
}

// The array must be zeroed, and keeps a zero at its end.
void Fill(auto& array, const std::string& text) {
  text.copy(array.data(), array.size() - 1);
}

absl::Status Explain(const Operation& operation, uint64_t number,
                     HostTarget& target) {
  std::array<char, 400> own{};
  Fill(own, DescribeInFull(operation));
  MUSTER_ASSIGN_OR_RETURN(const auto all, Share(own, target));
  std::vector<std::string> descriptions;
  descriptions.reserve(all.size());
  for (const auto& text : all) descriptions.emplace_back(text.data());
  return Disagreement(number, descriptions);
}

// Stands in for the backend once the prefaces have brought every input.
class Delivered final : public Backend {
 public:
  explicit Delivered(const std::vector<Preface>& prefaces)
      : prefaces_(prefaces) {}

  absl::Status Run(const Primitive& primitive) override {
    for (const Message& message : primitive.messages) {
      if (message.is_send) continue;
      std::memcpy(message.data, prefaces_[message.peer].input.data(),
                  message.bytes);
    }
    return absl::OkStatus();
  }
  bool Supports(Primitive::Kind, DataType, size_t) const override {
    return false;
  }
  absl::Status Connect(Rendezvous&) override { return absl::OkStatus(); }
  absl::Status Deliver(const Message&) override { return absl::OkStatus(); }
  void Abort() override {}

 private:
  const std::vector<Preface>& prefaces_;
};

// Whether all that a rank sends to any other is its one input, as it is.
bool SendsWholeInput(const Operation& operation) {
  const bool divided_first = operation.op == ReduceOp::kAverage &&
                             operation.model.type() == DataType::kFloat16;
  return operation.kind <= Kind::kGather && !divided_first;
}

}  // namespace

absl::Status RunCollective(const Operation& operation, uint64_t number,
                           HostTarget& target) {
  Preface own{Hash(operation), Balance(operation, target.rank)};
  const size_t bytes = operation.model.bytes();
  const bool rides_along =
      SendsWholeInput(operation) && bytes <= own.input.size();
  if (rides_along && bytes > 0 && !operation.inputs.empty()) {
    std::memcpy(own.input.data(), operation.inputs[0].data(), bytes);
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Preface> all, Share(own, target));
  uint64_t balance = 0;
  for (const Preface& preface : all) balance += preface.balance;
  if (balance != 0 ||
      std::ranges::count(all, own.hash, &Preface::hash) != target.size) {
    return Explain(operation, number, target);
  }
  if (!rides_along) return Execute(operation, target);
  Delivered delivered(all);
  HostTarget local(delivered, target.rank, target.size);
  return Execute(operation, local);
}

absl::Status RunTransfer(const Message& message, const Buffer& buffer,
                         HostTarget& target) {
  Envelope envelope{Hash(buffer)};
  if (message.is_send) Fill(envelope.description, Describe(buffer));
  MUSTER_RETURN_IF_ERROR(target.backend().Deliver(
      {message.peer, message.is_send, &envelope, sizeof(envelope)}));
  if (envelope.hash != Hash(buffer)) {
    return wire::Invalid("ranks disagree: rank ", message.peer, " sends ",
                         envelope.description.data(), "; rank ", target.rank,
                         " receives ", Describe(buffer));
  }
  return message.bytes == 0 ? absl::OkStatus()
                            : target.backend().Deliver(message);
}

}  // namespace muster::internal
