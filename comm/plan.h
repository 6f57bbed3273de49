// Turns an operation into what a backend can run. This is the one place where
// missing primitives are composed and overlapping buffers are made safe.
#ifndef MUSTER_COMM_PLAN_H_
#define MUSTER_COMM_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/operation.h"
#include "muster/backend.h"

namespace muster::internal {

// Work on this rank's own memory. A device gets only copies.
struct LocalStep {
  enum class Kind : uint8_t {
    kCopy,    // `bytes` from `from` to `to`.
    kFold,    // Reduces a part of `bytes` for each rank at `from`, into `to`.
    kDivide,  // Divides `bytes` at `to` by the number of ranks.
  };
  Kind kind;
  void* to;
  const void* from;
  size_t bytes;
};

// At most one step that communicates, so that NCCL can group several plans.
struct Plan {
  std::vector<LocalStep> before;
  Primitive primitive;  // An exchange of no messages if there is nothing to do.
  std::vector<LocalStep> after;
};

// What the planner needs to know of the backend.
class Target {
 public:
  virtual ~Target() = default;
  virtual bool Supports(Primitive::Kind kind, DataType type,
                        size_t count) const = 0;
  // Memory that lasts until the plan has run.
  virtual void* Scratch(size_t bytes) = 0;

  int rank = 0;
  int size = 1;
  bool on_host = true;
};

// `operation` has passed Validate. Unimplemented for a reduction that a device
// lacks. Barriers have no data, and so an empty plan.
absl::StatusOr<Plan> MakePlan(const Operation& operation, Target& target);

// Runs steps of a plan for `operation` on the host.
void RunOnHost(const std::vector<LocalStep>& steps, const Operation& operation,
               int size);

bool Overlap(const Buffer& a, const Buffer& b);

}  // namespace muster::internal

#endif  // MUSTER_COMM_PLAN_H_
