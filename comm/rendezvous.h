#ifndef MUSTER_COMM_RENDEZVOUS_H_
#define MUSTER_COMM_RENDEZVOUS_H_

#include <string>
#include <utility>
#include <vector>

#include "muster/backend.h"

namespace muster::internal {

// Lets a backend connect through the store of a group. Not thread-safe.
class GroupRendezvous final : public Rendezvous {
 public:
  GroupRendezvous(Group group, absl::Duration timeout)
      : group_(std::move(group)), timeout_(timeout) {}

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }
  const Group& group() const override { return group_; }
  absl::StatusOr<std::vector<std::string>> Trade(
      const std::vector<std::string>& parts) override;
  absl::StatusOr<std::string> LocalAddress() override;

 private:
  Group group_;
  absl::Duration timeout_;
  int trades_ = 0;
};

}  // namespace muster::internal

#endif  // MUSTER_COMM_RENDEZVOUS_H_
