#ifndef MUSTER_FUTURE_H_
#define MUSTER_FUTURE_H_

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace muster {

// A call's deadline, from now. Empty for JoinOptions::call_timeout.
using Timeout = std::optional<absl::Duration>;

namespace internal {

class Call;

// Wait returns an error only in a forked child.
absl::Status Wait(Call& call);
bool WaitFor(Call& call, absl::Duration timeout);
bool IsDone(Call& call);
void Cancel(Call& call);
void OnDone(Call& call, std::function<void()> callback);

}  // namespace internal

// The result of a call that is under way. R is absl::Status or absl::StatusOr.
// The call has copied its arguments, and goes on if the future is dropped.
// Thread-safe, except that only one thread may take the result.
template <typename R>
class Future {
 public:
  Future(std::shared_ptr<internal::Call> call, R* result)
      : call_(std::move(call)), result_(result) {}

  bool ready() const { return internal::IsDone(*call_); }

  // Blocks for `timeout` at most, and returns whether Get would return at once.
  bool WaitFor(absl::Duration timeout) const {
    return internal::WaitFor(*call_, timeout);
  }

  // Blocks until the call has ended, which its deadline ensures.
  const R& Get() const& { return Await(); }
  R Get() && { return std::move(Await()); }

  // Asks the coordinator to end the call, and does not block. The result is
  // then Cancelled if the call had no effect, and otherwise what it would have
  // been. Cancelling a round fails it for every member.
  void Cancel() const { internal::Cancel(*call_); }

  // Runs `callback` when the call has ended, on the worker's callback thread.
  // It may make blocking calls, though these delay other callbacks.
  void OnReady(std::function<void(const R&)> callback) const {
    internal::OnDone(*call_, [self = *this, callback = std::move(callback)] {
      callback(*self.result_);
    });
  }

 private:
  R& Await() const {
    if (absl::Status forked = internal::Wait(*call_); !forked.ok()) {
      *result_ = forked;
    }
    return *result_;
  }

  std::shared_ptr<internal::Call> call_;
  R* result_;  // Part of *call_.
};

}  // namespace muster

#endif  // MUSTER_FUTURE_H_
