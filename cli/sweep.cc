#include "cli/sweep.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "wire/clock.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::cli {

absl::Status Sweep(Communicator& comm) {
  constexpr int64_t kMostElements = wire::kMaxValue / sizeof(float);
  MUSTER_ASSIGN_OR_RETURN(const Buffer all,
                          comm.Allocate(DataType::kFloat32, {kMostElements}));
  const std::vector<float> zeros(kMostElements);
  MUSTER_RETURN_IF_ERROR(comm.Copy(zeros, all));
  if (comm.rank() == 0) {
    absl::PrintF("%12s %14s %20s\n", "size", "median (us)",
                 "bus bandwidth (GB/s)");
  }
  for (int64_t count = 1; count <= kMostElements; count *= 4) {
    const Buffer data = all.Slice(0, count);
    std::vector<double> seconds(
        std::clamp<int64_t>(kMostElements / 4 / count, 5, 200));
    MUSTER_RETURN_IF_ERROR(comm.Barrier().Wait());
    for (double& each : seconds) {
      const Instant start = MonotonicNow();
      MUSTER_RETURN_IF_ERROR(comm.AllReduce(data, ReduceOp::kSum).Wait());
      each = absl::ToDoubleSeconds(MonotonicNow() - start);
    }
    std::ranges::sort(seconds);
    const double median = seconds[seconds.size() / 2];
    // What each rank must send, at the least.
    const double moved = 2.0 * static_cast<double>(data.bytes()) *
                         (comm.size() - 1) / comm.size();
    if (comm.rank() != 0) continue;
    absl::PrintF("%12s %14.1f %20.4f\n", wire::FormatBytes(data.bytes()),
                 median * 1e6, moved / median / 1e9);
  }
  return absl::OkStatus();
}

}  // namespace muster::cli
