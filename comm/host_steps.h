// Runs one operation on a host backend, with the comparison that comes first.
// These functions block.
#ifndef MUSTER_COMM_HOST_STEPS_H_
#define MUSTER_COMM_HOST_STEPS_H_

#include <memory>
#include <vector>

#include "comm/plan.h"
#include "muster/backend.h"

namespace muster::internal {

// A backend, which must outlive it, and scratch memory for one operation.
class HostTarget final : public Target {
 public:
  HostTarget(Backend& backend, int own_rank, int ranks) : backend_(&backend) {
    rank = own_rank;
    size = ranks;
  }

  Backend& backend() const { return *backend_; }

  bool Supports(Primitive::Kind kind, DataType type,
                size_t count) const override {
    return size > 1 && backend_->Supports(kind, type, count);
  }
  void* Scratch(size_t bytes) override {
    return scratch_.emplace_back(std::make_unique_for_overwrite<char[]>(bytes))
        .get();
  }

 private:
  Backend* backend_;
  std::vector<std::unique_ptr<char[]>> scratch_;
};

// InvalidArgument, before any output is written, unless all ranks' collective
// `number` is the same call.
absl::Status RunCollective(const Operation& operation, uint64_t number,
                           HostTarget& target);

// Sends or receives `message`, which may be empty. InvalidArgument, before
// anything is received, unless both ends describe it as `buffer` does.
absl::Status RunTransfer(const Message& message, const Buffer& buffer,
                         HostTarget& target);

}  // namespace muster::internal

#endif  // MUSTER_COMM_HOST_STEPS_H_
