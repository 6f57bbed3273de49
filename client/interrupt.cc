#include "muster/interrupt.h"

#include <algorithm>
#include <utility>

#include "wire/clock.h"

namespace muster {
namespace {

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<bool()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

bool Interruptible::Await(absl::Duration timeout,
                          absl::FunctionRef<bool(absl::Duration)> wait) {
  Interruptible* const scope =
      innermost && innermost->check_ ? innermost : nullptr;
  const Instant deadline = MonotonicNow() + timeout;
  while (!wait(scope ? std::min(timeout, kInterval) : timeout)) {
    timeout = deadline - MonotonicNow();
    if (timeout <= absl::ZeroDuration()) return false;
    if (scope && scope->check_()) {
      scope->check_ = nullptr;
      return false;
    }
  }
  return true;
}

}  // namespace muster
