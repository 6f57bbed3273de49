// The state behind a Future.
#ifndef MUSTER_CLIENT_CALL_H_
#define MUSTER_CLIENT_CALL_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "client/member.h"
#include "muster/future.h"
#include "wire/error.h"

namespace muster::internal {

// Thread-safe.
class Call {
 public:
  explicit Call(std::shared_ptr<Member> member) : member_(std::move(member)) {}

  void set_number(uint64_t number) { number_ = number; }
  // Call it once, after storing the result.
  void Finish();

 private:
  friend absl::Status Wait(Call& call);
  friend bool WaitFor(Call& call, absl::Duration timeout);
  friend bool IsDone(Call& call);
  friend void Cancel(Call& call);
  friend void OnDone(Call& call, std::function<void()> callback);

  const std::shared_ptr<Member> member_;
  uint64_t number_ = 0;
  std::atomic<int> done_ = 0;
  std::atomic<bool> awaited_ = false;
  std::mutex mutex_;
  std::vector<std::function<void()>> callbacks_;
  std::shared_ptr<transport::Helper> helper_;  // That a waiter has used.
};

// Sends `request`, unless `refusal` is an error, which is then the result.
// `decode` turns a v1::Result that is no error into an R, and must not block.
// It is destroyed when the call ends.
template <typename R, typename Decode>
Future<R> StartCall(const std::shared_ptr<Member>& member, v1::Request request,
                    Timeout timeout, absl::Status refusal, Decode decode) {
  struct Typed : Call {
    using Call::Call;
    R result;
  };
  auto call = std::make_shared<Typed>(member);
  refusal.Update(member->connection().CheckProcess());
  if (!refusal.ok()) {
    call->result = refusal;
    call->Finish();
  } else {
    call->set_number(member->connection().Submit(
        std::move(request), timeout.value_or(member->call_timeout()),
        [call, decode = std::optional(std::move(decode))](
            v1::Result& result) mutable {
          call->result = result.has_error() ? R(wire::FromProto(result.error()))
                                            : R((*decode)(result));
          decode.reset();
          call->Finish();
        }));
  }
  R* result = &call->result;
  return Future<R>(std::move(call), result);
}

// Decoders.
inline absl::Status TakeNothing(v1::Result&) { return absl::OkStatus(); }

inline std::string TakeValue(v1::Result& result) {
  return result.values().empty() ? "" : std::move(*result.mutable_values(0));
}

inline std::vector<std::string> TakeValues(v1::Result& result) {
  auto& values = *result.mutable_values();
  return {std::make_move_iterator(values.begin()),
          std::make_move_iterator(values.end())};
}

// Holds back the calling thread's requests for as long as it lives, but for
// moments in which the thread waits for a result.
class Corked {
 public:
  explicit Corked(Connection& connection);
  Corked(const Corked&) = delete;
  Corked& operator=(const Corked&) = delete;
  ~Corked();

  // Sends what the calling thread has held back.
  static void Release();

 private:
  Connection& connection_;
  Corked* outer_;
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_CALL_H_
