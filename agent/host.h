#ifndef MUSTER_AGENT_HOST_H_
#define MUSTER_AGENT_HOST_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "agent/options.h"
#include "agent/output.h"
#include "agent/workers.h"
#include "muster/worker.h"

namespace muster::agent {

// A launcher's part in its job. The launchers are the members of a job of their
// own, whose generations are the runs of the workers. Each takes a step every
// heartbeat, and votes for it once none of its workers runs, so all learn of
// the end, of a death and of a newcomer together.
class Host {
 public:
  // The references must outlive it. `address` is this host's on its route to
  // the coordinator; it is called once that has been reached.
  Host(const LaunchOptions& options, Workers& workers, Output& output,
       wire::Endpoint coordinator, std::function<std::string()> address);

  // Blocks until the job has ended and no worker runs. An error's message is
  // the first cause, in one line or several.
  absl::Status Run();

  // For another thread. After Silence this host never votes that it is done.
  // Abandon blocks until it has left with `cause`; Run may then never return.
  void Silence() { silenced_ = true; }
  void Abandon(const absl::Status& cause);

 private:
  struct Outcome {
    enum class Kind : uint8_t {
      kDone,
      kFailed,
      kHostLost,
      kReform,
      kDepart,
      kAlone,
      kFatal
    };
    Kind kind = Kind::kDone;
    std::string cause;
  };
  class Vigil;

  absl::StatusOr<Worker> Join();
  absl::Status Rejoin();
  absl::Status Follow();
  Outcome RunGeneration();
  static Outcome Classify(const absl::Status& error);
  void StopWorkers(absl::Duration delay);
  absl::Status RunAlone(const std::string& why);
  bool MayRestart() const;

  const LaunchOptions& options_;
  Workers& workers_;
  Output& output_;
  const wire::Endpoint coordinator_;
  const std::function<std::string()> address_;

  std::atomic<bool> silenced_ = false;
  std::mutex mutex_;  // Over setting `member_`.
  std::unique_ptr<Worker> member_;
  std::unique_ptr<tcpstore::Listener> listener_;
  bool started_ = false;
  int restarts_ = 0;
};

}  // namespace muster::agent

#endif  // MUSTER_AGENT_HOST_H_
