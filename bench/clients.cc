// Loads the server at MUSTER_COORDINATOR, and prints "NAME VALUE" lines.
//
//   clients muster|bare PID N   joins and barriers, by N clients on threads
//   clients add PID N           N adds by one client, pipelined and then not
//   clients jobs PID N          N jobs of one worker each
#include <barrier>
#include <ctime>
#include <deque>
#include <functional>
#include <iostream>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "muster/muster.h"
#include "transport/grpc_carrier.h"
#include "wire/clock.h"
#include "wire/environment.h"

namespace muster {
namespace {

// A client of bare_server, with the same threads and channel as a worker.
class BareClient {
 public:
  BareClient() {
    link_ = dialer_->Dial(
        wire::ParseEndpoint(wire::GetEnv("MUSTER_COORDINATOR")).value(),
        std::make_unique<Handler>(events_));
    events_.acquire();
    Barrier();
  }
  ~BareClient() { link_->Close(); }

  void Barrier() {
    link_->Write(absl::Cord("as long as a worker's arrival"));
    link_->Read();
    events_.acquire();
    events_.acquire();
  }

 private:
  struct Handler : transport::LinkHandler {
    explicit Handler(std::counting_semaphore<>& to) : events(to) {}
    void OnWritable() override { events.release(); }
    void OnFrame(absl::Cord) override { events.release(); }
    void OnClosed(const absl::Status&) override {}
    std::counting_semaphore<>& events;
  };

  std::counting_semaphore<> events_{0};
  std::unique_ptr<transport::Dialer> dialer_ = transport::NewGrpcDialer(
      transport::LoadSecurity("", std::nullopt).value());
  transport::Link* link_;
};

absl::Duration CpuOf(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  CHECK(clock_getcpuclockid(pid, &clock) == 0 &&
        clock_gettime(clock, &time) == 0);
  return absl::DurationFromTimespec(time);
}

void Rounds(bool bare, pid_t server, int size) {
  const int rounds = std::max(40, 20'000 / size);
  std::vector<std::pair<Instant, absl::Duration>> marks;
  std::barrier phase(size, [&]() noexcept {
    marks.emplace_back(MonotonicNow(), CpuOf(server));
  });
  const auto run = [&](const auto& barrier) {
    phase.arrive_and_wait();
    for (int i = 0; i < rounds; ++i) barrier();
    phase.arrive_and_wait();
  };
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int i = 0; i < size; ++i) {
    threads.emplace_back([&] {
      phase.arrive_and_wait();
      if (bare) {
        BareClient client;
        run([&] { client.Barrier(); });
      } else {
        const Worker worker =
            Worker::Join({.job = "rounds", .size = size}).value();
        run([world = worker.world()] { CHECK_OK(world.Barrier()); });
      }
    });
  }
  threads.clear();
  for (const int i : {0, 1}) {
    const char* name = i == 0 ? "join" : "barrier";
    const int times = i == 0 ? 1 : rounds;
    std::cout << name << "_ms "
              << absl::ToDoubleMilliseconds(marks[i + 1].first -
                                            marks[i].first) /
                     times
              << "\n"
              << name << "_cpu_us "
              << absl::ToDoubleMicroseconds(marks[i + 1].second -
                                            marks[i].second) /
                     times / size
              << "\n";
  }
}

void Adds(int count) {
  constexpr size_t kInFlight = 4096;
  const Worker worker = Worker::Join({.job = "adds", .size = 1}).value();
  const Store store = worker.store();
  std::deque<Store::Async<int64_t>> adds;
  Instant start = MonotonicNow();
  for (int sent = 0, done = 0; done < count;) {
    if (sent < count && adds.size() < kInFlight) {
      adds.push_back(store.AddAsync("n", 1));
      ++sent;
      continue;
    }
    CHECK_EQ(adds.front().Get().value(), ++done);
    adds.pop_front();
  }
  std::cout << "pipelined "
            << count / absl::ToDoubleSeconds(MonotonicNow() - start) << "\n";
  start = MonotonicNow();
  for (int i = 0; i < count / 100; ++i) CHECK_OK(store.Add("n", 1));
  std::cout << "blocking "
            << count / 100.0 / absl::ToDoubleSeconds(MonotonicNow() - start)
            << "\n";
}

void Jobs(int count) {
  for (int i = 0; i < count; ++i) {
    const Worker worker =
        Worker::Join({.job = "job " + std::to_string(i), .size = 1}).value();
    CHECK_OK(worker.job_store().Set("key", std::string(10'000, 'x')));
    CHECK_OK(worker.world().Split(0));
  }
}

}  // namespace
}  // namespace muster

int main(int, char** argv) {
  const std::string mode = argv[1];
  const int count = std::stoi(argv[3]);
  if (mode == "add") {
    muster::Adds(count);
  } else if (mode == "jobs") {
    muster::Jobs(count);
  } else {
    muster::Rounds(mode == "bare", std::stoi(argv[2]), count);
  }
}
