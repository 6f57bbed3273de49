#ifndef MUSTER_TESTS_SIMULATION_REFEREE_H_
#define MUSTER_TESTS_SIMULATION_REFEREE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "muster/v1/request.pb.h"
#include "server/core/coordinator.h"
#include "tests/simulation/simulation.h"

namespace muster::simulation {

// Checks the promises from what members ask and are told. All members are in
// one run of one job.
class Referee {
 public:
  explicit Referee(Tally& tally) : tally_(tally) {}

  // What every member of a generation gives to an all-gather, and may write to
  // its store.
  static std::string Tag(uint64_t generation, int rank) {
    return absl::StrCat(generation, "/", rank, ";");
  }

  // Returns the counter's least possible value now, for Answered.
  int64_t Asked(const v1::Request& request, const v1::Welcome& place);
  void Answered(uint64_t member, const v1::Request& request,
                const v1::Welcome& place, int64_t floor,
                const v1::Result& result);

  // Sees each record that the coordinator commits.
  void Committed(const journal::v1::Record& record);
  // Compares the job's store with what members were told.
  void Audit(const core::Coordinator::Records& snapshot);

  void Require(bool condition, std::string_view promise);
  const absl::Status& status() const { return status_; }

 private:
  enum class Fate : uint8_t { kUnknown, kDone, kNotDone };
  using RoundId = std::tuple<uint64_t, uint64_t>;  // Generation and index.
  struct Round {
    std::map<int, std::string> calls;
    std::optional<bool> passed;
    std::string step;
  };

  void Welcomed(uint64_t member, const v1::Welcome& before,
                const v1::Welcome& welcome);
  void Decided(const v1::Request& request, const v1::Welcome& place,
               const v1::Result& result);
  void Stored(const v1::Request& request, int64_t floor,
              const v1::Result& result);

  Tally& tally_;
  absl::Status status_;
  std::map<std::pair<uint64_t, int>, uint64_t>
      holders_;  // Of each generation's ranks.
  std::map<uint64_t, uint32_t> sizes_;
  std::map<RoundId, Round> rounds_;
  std::set<uint64_t> evicted_;
  std::set<int64_t> sums_;
  int64_t adds_ = 0;
  std::map<std::string, Fate> appended_;
  std::set<std::string> pushed_;
  std::set<std::string> popped_;
};

}  // namespace muster::simulation

#endif  // MUSTER_TESTS_SIMULATION_REFEREE_H_
