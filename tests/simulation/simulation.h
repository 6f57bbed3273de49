// The real core and the real client logic, on a network and a clock that a seed
// controls.
#ifndef MUSTER_TESTS_SIMULATION_SIMULATION_H_
#define MUSTER_TESTS_SIMULATION_SIMULATION_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"

namespace muster::simulation {

// How often each kind of event happened, to show that a run covered it.
using Tally = std::map<std::string, int64_t>;

// Returns the first promise that was broken, if any.
absl::Status Simulate(uint64_t seed, Tally& tally);

}  // namespace muster::simulation

#endif  // MUSTER_TESTS_SIMULATION_SIMULATION_H_
