// A real coordinator, workers on it, and matchers for their results.
#ifndef MUSTER_TESTS_SUPPORT_CLUSTER_H_
#define MUSTER_TESTS_SUPPORT_CLUSTER_H_

#include <functional>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "muster/muster.h"
#include "tests/support/process.h"

namespace muster::testing {

using absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline constexpr char kMuster[] = "cli/muster";
inline constexpr char kMusterCheck[] = "cli/muster-check";

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

#define EXPECT_OK(result) \
  EXPECT_EQ(::muster::testing::StatusOf(result), absl::OkStatus())
#define ASSERT_OK(result) \
  ASSERT_EQ(::muster::testing::StatusOf(result), absl::OkStatus())

// An error with that code, whose message matches the regular expression.
MATCHER_P2(Fails, code, pattern, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code &&
         ::testing::Value(std::string(status.message()),
                          ::testing::ContainsRegex(pattern));
}

// `muster serve` on a free port, with a credential and a state of its own. With
// RELAY set, Options and Environment lead to a relay in this process, in front
// of it.
class Daemon {
 public:
  // `wrapper` goes in front of the command.
  explicit Daemon(const Command& flags = {},
                  const std::string& listen = "127.0.0.1:0",
                  const Command& wrapper = {});

  // Sends the signal, and returns as Process::Wait does.
  int Stop(int signal);
  // Starts it again, with the same address and state.
  void Start();

  Process& process() { return *process_; }
  const std::string& address() const { return address_; }
  int port() const;

  // For a join, and for a child process. Both name the job.
  JoinOptions Options(int size, const std::string& job = "job") const;
  Variables Environment(int size = 0) const;
  // Never through a relay.
  Variables Direct() const;

  // Runs `muster status` until its output has `text`, and returns that output.
  std::string AwaitStatus(const std::string& text) const;

 private:
  const std::string credential_;
  const Command command_;
  std::unique_ptr<Process> process_;
  std::string address_;
  std::string entrance_;
  std::shared_ptr<void> relay_;
};

// Starts a relay to `address`, which becomes the relay's.
std::shared_ptr<void> StartRelay(std::string& address,
                                 const std::string& credential);
// The same, if RELAY is set.
std::shared_ptr<void> RelayIfAsked(std::string& address,
                                   const std::string& credential);

// A loopback address at random, whose ports nobody else takes.
std::string OwnLoopback();

std::string ReadFile(const std::string& path);

// Flags for a daemon that notices closed links quickly, and for one that also
// notices silence quickly.
Command Prompt();
Command Impatient();

// Runs body(0) to body(count - 1), each on a thread.
void InParallel(int count, const std::function<void(int)>& body);

// Joins `options.size` workers in this process, and returns them by rank.
std::vector<Worker> JoinAll(const JoinOptions& options);

// Starts a daemon and `size` workers, and runs `body` for each on a thread.
void OnEachWorker(int size, const std::function<void(Worker&)>& body);

// Calls `done` until it returns true. For state that sends no event.
void PollUntil(const std::function<bool()>& done);

// Makes child processes load the stand-ins for NCCL and the CUDA driver. Empty
// if muster was built without NCCL, and in the archive for GPU hosts.
Variables FakeGpu();

// Lets child processes run real NCCL on one GPU, and why they cannot, or "".
Variables RealGpu();
std::string WhyNoGpu();

// Whether muster was built with that CPU backend.
bool HasBackend(const std::string& name);

}  // namespace muster::testing

#endif  // MUSTER_TESTS_SUPPORT_CLUSTER_H_
