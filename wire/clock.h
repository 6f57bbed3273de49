// Monotonic time. Wall clocks play no part in muster.
#ifndef MUSTER_WIRE_CLOCK_H_
#define MUSTER_WIRE_CLOCK_H_

#include <chrono>

#include "absl/time/time.h"

namespace muster {

// Time since an arbitrary origin. It means nothing to another host.
using Instant = absl::Duration;

inline constexpr Instant kNever = absl::InfiniteDuration();

inline Instant MonotonicNow() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace muster

#endif  // MUSTER_WIRE_CLOCK_H_
