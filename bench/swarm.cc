// Stands in for hosts of 8 workers each, with the frames that their relays
// would send: a join, a barrier, a death, and a re-formation.
//
//   swarm SIZE                 to a core in this process
//   swarm SIZE PID SECONDS     on a stream for each host, to the daemon at
//                              MUSTER_COORDINATOR; then idles, and checks all
//                              live
#include <fstream>
#include <iostream>
#include <mutex>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "bench/stage.h"
#include "server/core/coordinator.h"
#include "transport/grpc_carrier.h"
#include "wire/condition.h"
#include "wire/environment.h"
#include "wire/frames.h"
#include "wire/limits.h"

namespace muster::bench {
namespace {

constexpr int kPerHost = 8;

// Carries the hosts' frames, and counts what comes back.
class Network {
 public:
  virtual ~Network() = default;
  virtual void Send(int host, const absl::Cord& frame) = 0;
  // Blocks until that many more results, or notices of a failure, have come.
  virtual void Await(int64_t count) = 0;
  virtual absl::Status Survey(const v1::OperatorRequest& request) = 0;

 protected:
  void Count(const absl::Cord& bytes) {
    v1::ServerFrame frame;
    CHECK(frame.ParseFromString(bytes) && !frame.has_goodbye() &&
          !frame.has_chunk());
    for (const v1::Reply& reply : frame.replies()) {
      const v1::Result& result = reply.result();
      CHECK(!result.has_error()) << result.error().message();
      if (!result.has_notice() || result.notice().has_failed()) {
        missing_ -= reply.members_size();
      }
    }
  }

  int64_t missing_ = 0;
};

class InProcess final : public Network {
 public:
  void Send(int host, const absl::Cord& frame) override {
    if (host == std::ssize(links_)) links_.push_back(core_.Open());
    core_.Receive(links_[host], frame);
  }
  void Await(int64_t count) override {
    missing_ += count;
    for (const auto link : core_.TakeChangedLinks()) {
      while (core_.HasFrame(link)) Count(core_.TakeFrame(link));
    }
    CHECK_EQ(missing_, 0);
  }
  absl::Status Survey(const v1::OperatorRequest& request) override {
    return core_.Operate(request).status();
  }

 private:
  core::Coordinator core_{{}};
  std::vector<core::Coordinator::LinkId> links_;
};

class Streams final : public Network {
 public:
  void Send(int host, const absl::Cord& frame) override {
    std::unique_lock lock(mutex_);
    if (host == std::ssize(hosts_)) {
      // No more at once than a listener's backlog takes.
      changed_.WaitUntil(lock, kNever, [this] { return dialling_ < 256; });
      ++dialling_;
      auto handler = std::make_unique<Host>(*this);
      hosts_.push_back(handler.get());
      hosts_.back()->link = dialer_->Dial(endpoint_, std::move(handler));
    }
    hosts_[host]->Push(frame);
    hosts_[host]->busy = true;
  }
  void Await(int64_t count) override {
    std::unique_lock lock(mutex_);
    missing_ += count;
    CHECK(changed_.WaitUntil(lock, MonotonicNow() + absl::Minutes(5),
                             [this] { return missing_ == 0; }));
  }
  absl::Status Survey(const v1::OperatorRequest& request) override {
    return transport::DialOperations({endpoint_}, security_)(request).status();
  }

 private:
  struct Host final : transport::LinkHandler {
    explicit Host(Streams& owner) : owner(owner) {}
    void Push(const absl::Cord& frame) {
      outbox.Push(frame);
      Flush();
    }
    void Beat() {
      if (std::exchange(busy, false)) return;
      absl::Cord frame;
      wire::AppendNumber(frame, v1::ClientFrame::kPingFieldNumber,
                         ++beats % 2 == 0 ? 1 : 0);
      Push(frame);
    }
    void Flush() {
      while (!writing && !outbox.empty()) {
        writing = !link->Write(outbox.TakeFrame());
      }
    }
    void OnWritable() override {
      const std::scoped_lock lock(owner.mutex_);
      writing = false;
      if (!std::exchange(reading, true)) link->Read();
      Flush();
    }
    void OnFrame(absl::Cord frame) override {
      const std::scoped_lock lock(owner.mutex_);
      owner.Count(frame);
      const bool first = !std::exchange(greeted, true);
      if (first) --owner.dialling_;
      if (first || owner.missing_ == 0) owner.changed_.NotifyAll();
      link->Read();
    }
    void OnClosed(const absl::Status& cause) override {
      CHECK(false) << "a link closed: " << cause;
    }

    Streams& owner;
    transport::Link* link = nullptr;
    wire::Outbox outbox;
    bool writing = true;
    bool reading = false;
    bool greeted = false;
    bool busy = false;
    int beats = 0;
  };

  // As a relay does, each host sends a frame after a second without one, and
  // every other of those is a ping.
  void Beat() {
    constexpr size_t kSlices = 50;

    Instant due = MonotonicNow();
    for (size_t slice = 0;; slice = (slice + 1) % kSlices) {
      absl::SleepFor(
          (due = std::max(due + absl::Seconds(1) / kSlices, MonotonicNow())) -
          MonotonicNow());
      const std::scoped_lock lock(mutex_);
      for (size_t host = slice; host < hosts_.size(); host += kSlices) {
        hosts_[host]->Beat();
      }
    }
  }

  const wire::Endpoint endpoint_ =
      wire::ParseEndpoint(wire::GetEnv("MUSTER_COORDINATOR")).value();
  const transport::Security security_ = transport::LoadSecurity("", {}).value();
  const std::unique_ptr<transport::Dialer> dialer_ =
      transport::NewGrpcDialer(security_);
  std::mutex mutex_;
  Condition changed_;
  std::vector<Host*> hosts_;
  int dialling_ = 0;
  std::thread beats_{[this] { Beat(); }};
};

class Job {
 public:
  Job(Network& network, int size) : network_(network), size_(size) {}

  // Sends `request` for each member from `first` on, and awaits their results.
  void All(v1::Request request, int first, uint64_t generation) {
    request.set_number(++number_);
    request.set_generation(generation);
    for (int host = 0; host < size_ / kPerHost; ++host) {
      v1::ClientFrame frame;
      if (request.has_join()) {
        frame.mutable_hello()->set_version(wire::kProtocolVersion);
        request.mutable_join()->set_host(absl::StrCat("host", host));
      }
      for (int rank = std::max(first, host * kPerHost);
           rank < (host + 1) * kPerHost; ++rank) {
        v1::Batch& batch = *frame.add_batches();
        batch.set_member(rank + 1);
        if (number_ > 1) batch.add_acks(number_ - 1);
        *batch.add_requests() = request;
      }
      network_.Send(host, frame.SerializeAsCord());
    }
    network_.Await(size_ - first);
  }

  void Barrier(int first, uint64_t generation) {
    v1::Request request;
    request.mutable_arrive()->set_group(wire::kWorld);
    request.mutable_arrive()->set_kind(v1::Arrive::KIND_BARRIER);
    request.mutable_arrive()->set_index(rounds_++);
    All(request, first, generation);
  }

  void KillFirst() {
    v1::ClientFrame frame;
    v1::Batch& batch = *frame.add_batches();
    batch.set_member(1);
    batch.add_requests()->set_number(number_ + 1);
    batch.mutable_requests(0)->mutable_leave()->set_error("it died");
    network_.Send(0, frame.SerializeAsCord());
    network_.Await(size_);
    rounds_ = 0;
  }

 private:
  Network& network_;
  const int size_;
  uint64_t number_ = 0;
  uint64_t rounds_ = 0;
};

void Play(Network& network, int size, pid_t server, int idle_seconds) {
  constexpr int kBarriers = 3;
  Job job(network, size);
  Stopwatch stopwatch(server, size);
  v1::Request request;
  v1::Join& join = *request.mutable_join();
  join.set_job("swarm");
  join.mutable_config()->set_max_size(size);
  join.mutable_config()->set_min_size(size - 1);
  stopwatch.Lap();
  job.All(request, 0, 0);
  stopwatch.Lap("join");
  for (int i = 0; i < kBarriers; ++i) job.Barrier(0, 1);
  stopwatch.Lap("barrier", kBarriers);
  job.KillFirst();
  stopwatch.Lap("death");
  request.mutable_rejoin();
  job.All(request, 1, 1);
  stopwatch.Lap("reform");
  v1::OperatorRequest survey;
  survey.mutable_status();
  CHECK_OK(network.Survey(survey));
  stopwatch.Lap("status");
  absl::SleepFor(absl::Seconds(idle_seconds));
  stopwatch.Lap("idle", std::max(idle_seconds, 1));
  job.Barrier(1, 2);
  std::ifstream status(absl::StrCat("/proc/", server, "/status"));
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  double kib = 0;
  status >> kib;
  std::cout << "peak_mib " << kib / 1024 << "\n" << std::flush;
  _exit(0);
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  muster::transport::PollGrpcDirectly();
  const int size = std::stoi(argv[1]);
  if (argc == 2) {
    muster::bench::InProcess core;
    muster::bench::Play(core, size, getpid(), 0);
  } else {
    muster::bench::Streams streams;
    muster::bench::Play(streams, size, std::stoi(argv[2]), std::stoi(argv[3]));
  }
}
