// SEEDS and FIRST_SEED choose other runs than the usual thousand.
#include "tests/simulation/simulation.h"

#include <string>

#include "gtest/gtest.h"
#include "wire/environment.h"

namespace muster::simulation {
namespace {

uint64_t Setting(const std::string& name, uint64_t otherwise) {
  const std::string text = wire::GetEnv(name);
  return text.empty() ? otherwise : std::stoull(text);
}

TEST(Simulation, KeepsThePromises) {
  const uint64_t first = Setting("FIRST_SEED", 1);
  const uint64_t end = first + Setting("SEEDS", 1000);
  Tally tally;
  for (uint64_t seed = first; seed < end; ++seed) {
    ASSERT_EQ(Simulate(seed, tally), absl::OkStatus()) << "seed " << seed;
  }
  for (const char* event : {"chunk",
                            "commit cut short",
                            "coordinator deposed",
                            "snapshot",
                            "coordinator restarted",
                            "coordinator stalled",
                            "frame duplicated",
                            "link drops all",
                            "link reset",
                            "round ABORTED",
                            "round CANCELLED",
                            "round DEADLINE_EXCEEDED",
                            "round INVALID_ARGUMENT",
                            "round OK",
                            "store call",
                            "survivor rejoined",
                            "verdict unheard",
                            "worker crashed",
                            "worker paused",
                            "worker was put out"}) {
    EXPECT_GT(tally[event], 0) << "no run had: " << event;
  }
}

TEST(Simulation, RepeatsFromItsSeed) {
  Tally first;
  Tally second;
  EXPECT_EQ(Simulate(7, first), Simulate(7, second));
  EXPECT_EQ(first, second);
}

}  // namespace
}  // namespace muster::simulation
