// Real workers behind real relays, against the daemon at MUSTER_COORDINATOR.
//
//   ranks PID SIZE PER_HOST   all phases; PID is the daemon's
//   ranks                     one worker's blocking calls, under `muster run`
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "agent/relay.h"
#include "bench/stage.h"
#include "muster/muster.h"
#include "transport/grpc_carrier.h"
#include "wire/environment.h"

namespace muster::bench {
namespace {

void Work(Stage& stage, const JoinOptions& options) {
  const int size = options.size;
  stage.Lap();
  Worker worker = Worker::Join(options).value();
  const Group world = worker.world();
  const bool root = world.rank() == 0;
  CHECK_EQ(
      world.Broadcast(std::string(root ? kIdBytes : 0, 'i'), 0).value().size(),
      kIdBytes);
  CHECK_OK(world.Barrier());
  stage.Lap("start");
  stage.Repeat("barrier", BarrierRounds(size),
               [&](int) { CHECK_OK(world.Barrier()); });
  stage.Repeat("gather", PayloadRounds(size), [&](int) {
    CHECK_EQ(world.Concatenate(std::string(kPartBytes, 'p')).value().size(),
             kPartBytes * size);
  });
  stage.Repeat("list", PayloadRounds(size), [&](int) {
    CHECK_EQ(std::ssize(world.AllGather(std::string(kPartBytes, 'p')).value()),
             size);
  });
  stage.Repeat("broadcast", PayloadRounds(size), [&](int) {
    CHECK_EQ(world.Broadcast(std::string(root ? kLargeBytes : 0, 'b'), 0)
                 .value()
                 .size(),
             kLargeBytes);
  });
  CHECK_OK(world.Barrier());
  stage.Lap();
  stage.Repeat("lone_barrier", 1, [&](int) { CHECK_OK(world.Barrier()); });
  if (root) {
    stage.Lap();
    CHECK_OK(worker.Leave(absl::InternalError("it died")));
  } else {
    const Future<absl::Status> waiting = world.BarrierAsync();
    CHECK_OK(world.store().Count());
    stage.Lap();
    CHECK(IsMemberLost(waiting.Get()));
  }
  stage.Lap("death");
}

void Host(int size, Stage& stage, int first, int count) {
  const auto relay =
      agent::Relay::Start(
          internal::Address::Parse(wire::GetEnv("MUSTER_COORDINATOR"), "", {})
              .value())
          .value();
  Stage::Ranks(first, count, [&](int) {
    Work(stage, {.coordinator = relay->endpoint().ToString(),
                 .job = "ranks",
                 .size = size,
                 .host = absl::StrCat("host", first),
                 .log = [](std::string_view) {}});
  });
}

void Calls() {
  const Worker worker = Worker::Join().value();
  const Store store = worker.store();
  CHECK_OK(store.Set("key", std::string(kPartBytes, 'v')));
  PrintMedian("get", [&] { CHECK_OK(store.Get("key")); });
  PrintMedian("add", [&] { CHECK_OK(store.Add("n", 1)); });
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  if (argc == 1) {
    muster::bench::Calls();
    return 0;
  }
  // As in `muster run`.
  muster::transport::PollGrpcDirectly();
  const int size = std::stoi(argv[2]);
  return muster::bench::Stage::Run(std::stoi(argv[1]), size, std::stoi(argv[3]),
                                   std::bind_front(muster::bench::Host, size))
             ? 0
             : 1;
}
