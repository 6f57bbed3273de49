#ifndef MUSTER_AGENT_WORKERS_H_
#define MUSTER_AGENT_WORKERS_H_

#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "agent/options.h"
#include "agent/output.h"
#include "agent/process.h"
#include "agent/roster.h"
#include "client/connection.h"
#include "wire/condition.h"

namespace muster::agent {

// This host's processes, and their slots in the job that muster's own workers
// join. It needs no coordinator to go on. Thread-safe, except that one thread
// must make all calls to Start.
class Workers {
 public:
  struct State {
    bool running = false;
    // Workers that failed before any Stop, and were not replaced.
    int lost = 0;
    // How many the whole job can lose.
    int tolerance = 0;
  };

  // The arguments must outlive it.
  Workers(const LaunchOptions& options, Output& output,
          wire::Endpoint coordinator, std::string log_folder);

  // Blocks for a round trip and the starts. Does nothing after Close.
  absl::Status Start(const Roster& roster);
  // For replacements from now on.
  void Update(const Roster& roster);
  // Gives up the slots, once nothing runs. Blocks for a round trip.
  void Release();

  // Sends SIGTERM after `delay`, and SIGKILL after the shutdown timeout.
  void Stop(absl::Duration delay);
  // The same with signal `number`, at once and for good.
  void Close(int number);
  void Signal(int number);

  State state();
  // Blocks until the state may have changed, a Poke, or the deadline.
  void Await(Instant deadline);
  void Poke();
  // Who failed first and how, with its last words. May block for a second.
  std::string FirstFailure();
  // "rank 3 on host h", if a worker itself has the socket.
  std::string NameSocket(uint64_t inode);

  // Call it on every SIGCHLD, which this class also raises, and by the time
  // that it returns.
  Instant Tend();

 private:
  struct Slot {
    Child child;  // Zeros while nothing runs in it.
    int replacements = 0;
    std::string evicted_for;
    std::string error_file;
    std::shared_future<std::string> tail;
  };

  v1::JobConfig Config() const;
  v1::Slot Token(int index) const;
  bool Running() const;
  void SignalAll(int number);
  absl::Status Launch(int index);
  void OnEviction(const v1::Eviction& eviction);
  void OnExit(int index, const std::string& failure);

  const LaunchOptions& options_;
  Output& output_;
  const wire::Endpoint coordinator_;
  const std::string log_folder_;

  std::mutex mutex_;
  Condition changed_;
  bool poked_ = false;
  Roster roster_;
  std::vector<Slot> slots_;
  int replaced_ = 0;
  int ended_ = 0;
  State state_;
  std::string first_failure_;
  Slot first_failed_;
  bool stopping_ = false;
  bool closed_ = false;
  Instant term_at_ = kNever;
  Instant kill_at_ = kNever;

  std::mutex release_mutex_;
  std::mutex evictions_mutex_;
  std::vector<v1::Eviction> evictions_;
  std::unique_ptr<internal::Connection> connection_;
};

// Wakes the thread that calls Tend.
void WakeMainThread();

}  // namespace muster::agent

#endif  // MUSTER_AGENT_WORKERS_H_
