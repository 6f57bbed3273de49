// The work of ranks.cc on PyTorch's own C++ client, by its best methods. It is
// built against libtorch by tools/bench.sh, and is empty without it.
//
//   tcpstore_ranks PORT PID SIZE
//   tcpstore_ranks PORT
#ifdef USE_TORCH

#include <string>

#include "bench/stage.h"
#include "torch/csrc/distributed/c10d/TCPStore.hpp"

namespace muster::bench {
namespace {

using Bytes = std::vector<uint8_t>;

constexpr std::chrono::minutes kPatience(5);

void Require(bool condition) {
  if (!condition) std::abort();
}

void Work(Stage& stage, uint16_t port, int size) {
  const auto key = [](const char* name, int round) {
    return name + std::to_string(round);
  };
  stage.Lap();
  c10d::TCPStore store("127.0.0.1", {.port = port, .waitWorkers = false});
  const bool root = store.add("rank", 1) == 1;
  if (root) store.set("id", Bytes(kIdBytes));
  Require(store.get("id").size() == kIdBytes);
  store.barrier("start", size, kPatience);
  stage.Lap("start");
  stage.Repeat("barrier", BarrierRounds(size), [&](int i) {
    store.barrier(key("barrier", i), size, kPatience);
  });
  stage.Repeat("gather", PayloadRounds(size), [&](int i) {
    store.append(key("parts", i), Bytes(kPartBytes));
    store.barrier(key("gathered", i), size, kPatience);
    Require(store.get(key("parts", i)).size() == kPartBytes * size);
  });
  stage.Repeat("broadcast", PayloadRounds(size), [&](int i) {
    if (root) store.set(key("large", i), Bytes(kLargeBytes));
    Require(store.get(key("large", i)).size() == kLargeBytes);
  });
}

void Calls(uint16_t port) {
  c10d::TCPStore store("127.0.0.1", {.port = port, .waitWorkers = false});
  store.set("key", Bytes(kPartBytes));
  PrintMedian("get", [&] { store.get("key"); });
  PrintMedian("add", [&] { store.add("n", 1); });
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  using muster::bench::Stage;
  const int port = std::stoi(argv[1]);
  if (argc == 2) {
    muster::bench::Calls(port);
    return 0;
  }
  const int size = std::stoi(argv[3]);
  return Stage::Run(std::stoi(argv[2]), size, 1,
                    [&](Stage& stage, int, int) {
                      muster::bench::Work(stage, port, size);
                    })
             ? 0
             : 1;
}

#endif  // USE_TORCH
