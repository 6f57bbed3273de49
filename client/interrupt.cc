#include "muster/interrupt.h"

#include <utility>

namespace muster {
namespace {

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<bool()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

absl::Duration Interruptible::LongestSleep() {
  return innermost != nullptr && innermost->check_ ? kInterval
                                                   : absl::InfiniteDuration();
}

bool Interruptible::Fires() {
  if (innermost == nullptr || !innermost->check_ || !innermost->check_()) {
    return false;
  }
  innermost->check_ = nullptr;
  return true;
}

}  // namespace muster
