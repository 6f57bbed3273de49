// Loads the daemon at MUSTER_COORDINATOR, and prints "NAME VALUE" lines.
//
//   clients add N    N adds by one client, pipelined and then not
//   clients jobs N   N jobs of one worker each
#include <deque>
#include <iostream>
#include <string>

#include "absl/log/check.h"
#include "muster/muster.h"
#include "wire/clock.h"

namespace muster {
namespace {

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
  (std::string(argv[1]) == "add" ? muster::Adds
                                 : muster::Jobs)(std::stoi(argv[2]));
}
