// Words for members, calls and waits, for errors and for status.
#ifndef MUSTER_SERVER_CORE_DESCRIBE_H_
#define MUSTER_SERVER_CORE_DESCRIBE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// "rank 2 on host a (pid 7)", or "pid 7 on host a" for one with no rank.
std::string Describe(const Seat& seat);
std::string Describe(const Member& member);
std::string Describe(const v1::Join& join);

// "Broadcast(root=0)". Calls that must not meet in a round differ in this.
std::string Describe(const v1::Arrive& arrive);

// "Get("key")".
std::string Describe(const Store::Wait& wait);

// "rank 2 on host a", with the world rank too where it differs.
std::string DescribeRank(const Job& job, const Group& group, int rank);

// "ranks 2-3 on host a; rank 5 on host b", abridged. `ranks` must ascend.
std::string DescribeRanks(const Job& job, const Group& group,
                          const std::vector<int>& ranks);

// DeadlineExceeded or Cancelled: "WHAT timed out after 5 s" and then `detail`.
absl::Status GaveUp(std::string_view what, const v1::GiveUp& give_up,
                    std::string_view detail);

// Why the job's next generation has not formed.
struct Shortfall {
  std::string text;
  std::vector<int> missing;  // Where ranks are known.
};
Shortfall DescribeShortfall(const Job& job);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_DESCRIBE_H_
