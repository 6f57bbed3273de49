#ifndef MUSTER_INTERRUPT_H_
#define MUSTER_INTERRUPT_H_

#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"

namespace muster {

// Lets a program end the waits of one thread, as for Ctrl-C. While it lives, a
// call that blocks the thread that made it runs `check` there every kInterval.
// Once that returns true, the call is cancelled as by Future::Cancel; a wait
// for a collective fails its communicator. Create and destroy it on that
// thread.
class Interruptible {
 public:
  static constexpr absl::Duration kInterval = absl::Milliseconds(50);

  explicit Interruptible(std::function<bool()> check);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  // For muster's own waits. Calls `wait` with how long it may block, at least
  // once, until it returns true. Returns false if the timeout passes first, or
  // the thread is interrupted, which happens at most once.
  static bool Await(absl::Duration timeout,
                    absl::FunctionRef<bool(absl::Duration)> wait);

 private:
  std::function<bool()> check_;
  Interruptible* outer_;
};

}  // namespace muster

#endif  // MUSTER_INTERRUPT_H_
