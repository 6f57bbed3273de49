// Workers with a link each to the daemons at MUSTER_COORDINATOR.
//
//   outage pause N FIRST COUNT  runs COUNT of N workers. Prints "ready"; after
//   a
//                               line of input, "written" once each has made a
//                               write; after another, checks that nobody is
//                               dead
//   outage write N              writes a second, by N workers that wait for
//   each outage put N ADDRESS        the same, made directly to etcd
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>

#include <iostream>
#include <optional>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "bench/stage.h"
#include "grpcpp/impl/proto_utils.h"
#include "muster/etcd/v3/etcd.pb.h"
#include "muster/muster.h"
#include "transport/grpc_carrier.h"

namespace muster::bench {
namespace {

std::vector<std::optional<Worker>> JoinAll(int size, int first, int count) {
  std::vector<std::optional<Worker>> workers(count);
  Stage::Ranks(first, count, [&](int i) {
    // All hosts share this machine, which cannot make their handshakes at once.
    absl::SleepFor(i * absl::Milliseconds(8));
    workers[i - first] = Worker::Join({.job = "outage",
                                       .size = size,
                                       .host = absl::StrCat("host", i),
                                       .log = [](std::string_view) {}})
                             .value();
  });
  return workers;
}

void OnAll(const std::vector<std::optional<Worker>>& workers,
           const auto& start) {
  std::vector<Future<absl::Status>> calls;
  calls.reserve(workers.size());
  for (const auto& worker : workers) calls.push_back(start(*worker));
  for (const auto& call : calls) CHECK_OK(call.Get());
}

void Pause(int size, int first, int count) {
  const auto workers = JoinAll(size, first, count);
  const auto report = [](std::string line) {
    std::cout << line << "\n" << std::flush;
    std::getline(std::cin, line);
  };
  report("ready");
  OnAll(workers, [](const Worker& worker) {
    return worker.store().SetAsync("key", "value");
  });
  report("written");
  OnAll(workers,
        [](const Worker& worker) { return worker.world().BarrierAsync(); });
  _exit(0);
}

void PrintRate(int size, const auto& write) {
  const std::string value(kPartBytes, 'v');
  Stage::Ranks(0, size, [&](int i) { write(i, "warm", value); });
  std::atomic<int> writes = 0;
  const double start = Seconds();
  Stage::Ranks(0, size, [&](int i) {
    for (; Seconds() < start + 3; ++writes) {
      write(i, absl::StrCat("key ", i), value);
    }
  });
  std::cout << "writes " << writes / (Seconds() - start) << "\n";
}

void Put(int size, const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  std::vector<std::shared_ptr<grpc::Channel>> channels(size);
  for (auto& channel : channels) {
    channel = grpc::CreateCustomChannel(
        address, grpc::InsecureChannelCredentials(), arguments);
  }
  const grpc::internal::RpcMethod method("/etcdserverpb.KV/Put",
                                         grpc::internal::RpcMethod::NORMAL_RPC);
  PrintRate(size, [&](int i, const std::string& key, const std::string& value) {
    etcd::v3::Put put;
    put.set_key(key);
    put.set_value(value);
    etcd::v3::Found answer;
    grpc::ClientContext context;
    CHECK(grpc::internal::BlockingUnaryCall(channels[i].get(), method, &context,
                                            put, &answer)
              .ok());
  });
}

}  // namespace
}  // namespace muster::bench

int main(int, char** argv) {
  namespace bench = muster::bench;
  bench::WidenFutexTable();
  const std::string mode = argv[1];
  const int size = std::stoi(argv[2]);
  // As in `muster run` and Python. It would slow the blocking calls to etcd.
  if (mode != "put") muster::transport::PollGrpcDirectly();
  if (mode == "pause") {
    bench::Pause(size, std::stoi(argv[3]), std::stoi(argv[4]));
  } else if (mode == "put") {
    bench::Put(size, argv[3]);
  } else {
    const auto workers = bench::JoinAll(size, 0, size);
    bench::PrintRate(
        size, [&](int i, const std::string& key, const std::string& value) {
          CHECK_OK(workers[i]->store().Set(key, value));
        });
  }
}
