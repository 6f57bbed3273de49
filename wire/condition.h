#ifndef MUSTER_WIRE_CONDITION_H_
#define MUSTER_WIRE_CONDITION_H_

#include <pthread.h>

#include <algorithm>
#include <ctime>
#include <mutex>

#include "wire/clock.h"

namespace muster {

// A condition variable whose deadlines are monotonic. In a libstdc++ that was
// built for an older glibc, as the toolchain's is, std::condition_variable
// times its waits by the wall clock, so a step of that would stop heartbeats.
// Thread-safe.
class Condition {
 public:
  Condition() {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition_, &attributes);
    pthread_condattr_destroy(&attributes);
  }
  Condition(const Condition&) = delete;
  Condition& operator=(const Condition&) = delete;
  ~Condition() { pthread_cond_destroy(&condition_); }

  void NotifyAll() { pthread_cond_broadcast(&condition_); }

  // Blocks until notified, or for no reason. Returns false at the deadline.
  bool WaitUntil(std::unique_lock<std::mutex>& lock, Instant deadline) {
    const timespec until = absl::ToTimespec(std::max(deadline, Instant()));
    return pthread_cond_timedwait(&condition_, lock.mutex()->native_handle(),
                                  &until) == 0;
  }

  // Blocks until `done` returns true or the deadline passes, and returns
  // `done`.
  bool WaitUntil(std::unique_lock<std::mutex>& lock, Instant deadline,
                 const auto& done) {
    while (!done()) {
      if (!WaitUntil(lock, deadline)) return done();
    }
    return true;
  }

 private:
  pthread_cond_t condition_{};
};

}  // namespace muster

#endif  // MUSTER_WIRE_CONDITION_H_
