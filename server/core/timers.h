// Callbacks in order of time, with no clock of their own. Not thread-safe.
#ifndef MUSTER_SERVER_CORE_TIMERS_H_
#define MUSTER_SERVER_CORE_TIMERS_H_

#include <map>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "wire/clock.h"

namespace muster::core {

class Timer;

// Must outlive its timers.
class TimerQueue {
 public:
  Instant next() const {
    return entries_.empty() ? kNever : entries_.begin()->first;
  }

  // Runs the earliest callback, which may destroy its own timer.
  inline void RunNext();

 private:
  friend class Timer;
  using Entries =
      std::multimap<Instant, std::pair<Timer*, absl::AnyInvocable<void()>>>;
  Entries entries_;
};

// At most one pending callback, which is cancelled on destruction.
class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Cancel(); }

  void Set(TimerQueue& queue, Instant when, absl::AnyInvocable<void()> run) {
    Cancel();
    queue_ = &queue;
    entry_ = queue.entries_.emplace(when, std::pair(this, std::move(run)));
  }

  void Cancel() {
    if (queue_ != nullptr) {
      std::exchange(queue_, nullptr)->entries_.erase(entry_);
    }
  }

  bool pending() const { return queue_ != nullptr; }

 private:
  TimerQueue* queue_ = nullptr;
  TimerQueue::Entries::iterator entry_;
};

void TimerQueue::RunNext() {
  auto [timer, run] = std::move(entries_.begin()->second);
  timer->Cancel();
  run();
}

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_TIMERS_H_
