#ifndef MUSTER_CLIENT_CONNECTION_H_
#define MUSTER_CLIENT_CONNECTION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/session.h"
#include "transport/credential.h"
#include "transport/link.h"
#include "wire/condition.h"

namespace muster::internal {

// Where a coordinator is, and how to prove oneself to it.
struct Address {
  // Reads the credential unless all endpoints are Unix sockets. The last two
  // arguments are those of transport::LoadSecurity.
  static absl::StatusOr<Address> Parse(std::string_view endpoints,
                                       std::string_view credential,
                                       std::optional<bool> insecure);
  std::vector<wire::Endpoint> endpoints;
  transport::Security security;
};

// A Session with a link and a clock. Thread-safe; only Flush and Stop block.
//
// Hooks and the callbacks of requests run on its two threads or in a caller's,
// with no lock held. They must not block, or call Flush or Stop.
class Connection {
 public:
  struct Hooks {
    std::function<void(const v1::Notice&)> on_notice;
    // Called before each heartbeat.
    std::function<std::optional<v1::Progress>()> progress;
  };

  // Dials with the first request.
  Connection(Address address, Hooks hooks);
  ~Connection() { Stop(); }

  uint64_t member() const { return member_; }

  // FailedPrecondition in a forked child, where no other method may be called.
  absl::Status CheckProcess() const;

  uint64_t Submit(v1::Request request, absl::Duration timeout,
                  Session::Done done);
  void Cancel(uint64_t number);
  void Renew(uint64_t number);
  void Report(v1::Progress progress);
  // Holds back the calling thread's requests, or lets them go.
  void Cork(bool corked);

  // Waits until no write or round is unfinished, and returns how many are.
  size_t Flush(absl::Duration timeout);
  // Fails all requests, closes the link and ends the threads.
  void Stop();

  // For a thread that waits for a result. May be null.
  std::shared_ptr<transport::Helper> helper();

  // The coordinator's timing, once it has been reached.
  v1::ServerHello hello();

 private:
  class Handler;

  // Runs `change` under the lock, and then acts on what the session wants.
  void Update(const auto& change);
  void Settle(std::unique_lock<std::mutex>& lock);
  void RunClock();

  const Address address_;
  const Hooks hooks_;
  const uint64_t member_;
  const int forks_;

  std::mutex mutex_;
  Condition wake_clock_;
  Condition flushed_;
  Session session_;
  std::unique_ptr<transport::Dialer> dialer_;
  transport::Link* link_ = nullptr;
  bool writable_ = false;
  bool stopping_ = false;
  size_t endpoint_ = 0;  // Moves on only from one that does not answer.
  uint64_t reports_ = 0;
  Instant clock_wakes_ = kNever;
  std::once_flag stopped_;
  std::thread clock_;
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_CONNECTION_H_
