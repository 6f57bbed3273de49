// `wide NAME N` does N of one kind of work against the daemon at
// MUSTER_COORDINATOR, and prints the time for each.
#include <iostream>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "bench/stage.h"
#include "muster/muster.h"

namespace muster::bench {
namespace {

using absl::StrCat;

// Starts `count` calls, and returns how many succeed.
int Pipeline(int count, const auto& start) {
  std::vector<decltype(start(0))> calls;
  calls.reserve(count);
  for (int i = 0; i < count; ++i) calls.push_back(start(i));
  return std::ranges::count_if(
      calls, [](const auto& call) { return call.Get().ok(); });
}

void Fill(const Store& store, int count) {
  CHECK_EQ(Pipeline(count,
                    [&](int i) {
                      return store.SetAsync(StrCat("key/", i), "value");
                    }),
           count);
}

void Run(const std::string& name, int count, const Worker& worker) {
  const Store store = worker.job_store();
  if (name == "keys") {
    Fill(store, count);
    CHECK_EQ(std::ssize(store.List("key/").value()), count);
    CHECK_EQ(store.DeletePrefix("key/").value(), count);
  } else if (name == "fill") {
    Fill(store, count);
  } else if (name == "groups") {
    CHECK_EQ(Pipeline(count, [&](int) { return worker.world().SplitAsync(0); }),
             count);
  } else if (name == "timeouts") {
    CHECK_EQ(Pipeline(count,
                      [&](int i) {
                        return store.GetAsync(StrCat(i), absl::Milliseconds(1));
                      }),
             0);
  } else if (name == "queue") {
    CHECK_EQ(
        Pipeline(count, [&](int) { return store.PushAsync("queue", "item"); }),
        count);
    CHECK_EQ(Pipeline(count, [&](int) { return store.PopAsync("queue"); }),
             count);
  } else if (name == "watch") {
    const Watcher watcher = store.Watch("key/").value();
    Fill(store, count);
    while (count > 0) count -= std::ssize(watcher.Next().value());
  } else if (name == "mebibytes") {
    CHECK_OK(store.Set("key", std::string(count * kLargeBytes, 'x')));
    CHECK_EQ(store.Get("key").value().size(), count * kLargeBytes);
  } else {
    CHECK_EQ(name, "jobs");
    std::vector<Worker> workers;
    workers.reserve(count);
    for (int i = 0; i < count; ++i) {
      workers.push_back(Worker::Join({.job = StrCat(i), .size = 1}).value());
    }
  }
  CHECK_OK(store.Check({"key"}));
}

}  // namespace
}  // namespace muster::bench

int main(int, char** argv) {
  const auto worker = muster::Worker::Join({.job = "wide", .size = 1}).value();
  const int count = std::stoi(argv[2]);
  const double start = muster::bench::Seconds();
  muster::bench::Run(argv[1], count, worker);
  std::cout << "us " << (muster::bench::Seconds() - start) * 1e6 / count << "\n"
            << std::flush;
  _exit(0);  // It stays a member for a while, so that its keys stay.
}
