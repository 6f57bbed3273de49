// Who gets which rank. Pure functions.
#ifndef MUSTER_SERVER_CORE_RANKS_H_
#define MUSTER_SERVER_CORE_RANKS_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace muster::core {

struct Candidate {
  std::string_view host;
  uint32_t local_hint = 0;
  uint32_t pid = 0;
  int stated_rank = -1;
  int former_rank = -1;
};

// Orders names as people do: "n2" comes before "n10".
bool NaturalLess(std::string_view a, std::string_view b);

// Chooses `size` of the candidates, which are in order of arrival, and returns
// the index of the one at each rank. `former_hosts` has the host of each rank
// of the last generation.
//
// Survivors are chosen first, and among equals those on fuller hosts. A member
// keeps its former rank if that still exists, or else gets the rank it stated
// if that is free, or else a rank that its host had. The rest fill the free
// ranks in order of host, local hint and pid.
std::vector<int> AssignRanks(const std::vector<Candidate>& candidates, int size,
                             const std::vector<std::string_view>& former_hosts);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_RANKS_H_
