#ifndef MUSTER_TRANSPORT_EAGERNESS_H_
#define MUSTER_TRANSPORT_EAGERNESS_H_

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace muster::transport {

// Waking a thread that sleeps costs more than a local call does. So where the
// last few waits were short, this polls for a moment first. Not thread-safe.
class Eagerness {
 public:
  // Returns once `poll` has returned true, or `sleep` has returned.
  void Await(const auto& poll, const auto& sleep) {
    const Clock::time_point limit = Clock::now() + kShort;
    bool came = false;
    while (short_waits_ == kEnough && !(came = poll()) &&
           Clock::now() < limit) {
      sched_yield();  // The other side may need this core.
    }
    if (!came) sleep();
    short_waits_ =
        came || Clock::now() < limit ? std::min(short_waits_ + 1, kEnough) : 0;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds kShort{60};
  static constexpr int kEnough = 4;

  int short_waits_ = 0;
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_EAGERNESS_H_
