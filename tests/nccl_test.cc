// What is particular to NCCL, on the fake. conformance_test.cc has the rest.
#include <dlfcn.h>

#include <csignal>
#include <future>
#include <list>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

using absl::StrCat;

class Nccl : public ::testing::Test {
 protected:
  void SetUp() override {
    if (FakeGpu().empty()) GTEST_SKIP() << "built without NCCL";
    for (const auto& [name, value] : FakeGpu()) {
      setenv(name.c_str(), value.c_str(), 1);
    }
  }

  template <typename Function>
  static Function* Fake(const char* name) {
    void* library =
        dlopen(wire::GetEnv("MUSTER_NCCL_LIBRARY").c_str(), RTLD_NOW);
    return reinterpret_cast<Function*>(dlsym(library, name));
  }

  // The fake's device memory is host memory.
  static Buffer OnGpu(int& value, const Communicator& comm) {
    return {&value, {1}, comm.device()};
  }

  static int Sum(Communicator& comm, int value) {
    EXPECT_OK(comm.AllReduce(OnGpu(value, comm), ReduceOp::kSum).Wait());
    return value;
  }

  // Runs muster-check as two ranks, and returns what rank 0 has said.
  static std::string Check(const Variables& first, const Variables& second,
                           int status) {
    const Daemon daemon;
    const Command check = {kMusterCheck, "--backend=nccl"};
    Process zero(Join(check, {"--rank=0"}),
                 Merge(daemon.Environment(2), first));
    Process one(Join(check, {"--rank=1"}),
                Merge(daemon.Environment(2), second));
    EXPECT_EQ(zero.Wait(), status);
    EXPECT_EQ(one.Wait(), status);
    return zero.output();
  }
};

TEST_F(Nccl, SixteenWorkersOnTwoHostsBootstrapThroughADaemon) {
  const auto hosts = Hosts::Create(2);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  const Daemon daemon({}, "0.0.0.0:0", hosts->On(0));
  for (const std::string backend : {"nccl", "gloo"}) {
    if (backend == "gloo" && !HasBackend(backend)) continue;
    std::list<Process> workers;
    for (int i = 0; i < 16; ++i) {
      // Those beside the daemon reach it over loopback, which peers cannot use.
      const std::string address =
          StrCat(i % 2 == 0 ? "127.0.0.1:" : "10.77.0.1:", daemon.port());
      workers.emplace_back(
          Join(hosts->On(i % 2), {kMusterCheck, "--backend", backend}),
          Merge(daemon.Environment(16), {{"MUSTER_COORDINATOR", address}}));
    }
    std::string all;
    for (Process& worker : workers) {
      EXPECT_EQ(worker.Wait(), 0);
      all += worker.output();
    }
    for (int rank = 0; rank < 16; ++rank) {
      EXPECT_THAT(
          all, HasSubstr(StrCat(
                   "rank ", rank, " of 16, host host", rank / 8, ", ", backend,
                   " on ", backend == "nccl" ? StrCat("GPU ", rank % 8) : "CPU",
                   ": sum 136 verified")));
    }
  }
}

TEST_F(Nccl, WhatWouldHangIsRefusedFirst) {
  const Variables one_gpu = {{"FAKE_GPU_COUNT", "1"}};
  EXPECT_THAT(
      Check(one_gpu, one_gpu, 1),
      ::testing::ContainsRegex("ranks 0 and 1 on host .* both use GPU"));
  EXPECT_THAT(Check({}, {{"FAKE_NCCL_VERSION", "22703"}}, 1),
              HasSubstr("2.27.3 on rank 1; 2.28.9 on rank 0"));
  EXPECT_THAT(Check({}, {{"NCCL_COMM_ID", "h:1"}}, 1),
              HasSubstr("NCCL_COMM_ID is set"));
  EXPECT_THAT(Check({}, {{"NCCL_COMM_BLOCKING", "1"}}, 1),
              HasSubstr("NCCL_COMM_BLOCKING is 1"));
  EXPECT_THAT(Check({}, {{"MUSTER_NCCL_LIBRARY", "/none"}}, 1),
              HasSubstr("NCCL cannot be loaded"));
  EXPECT_THAT(Check(one_gpu, Merge(one_gpu, {{"FAKE_GPU_NAME", "other"}}), 0),
              HasSubstr("GPU 0"));
  EXPECT_THAT(Check(one_gpu, Merge(one_gpu, {{"NCCL_HOSTID", "other"}}), 0),
              HasSubstr("GPU 0"));
}

TEST_F(Nccl, EachAttemptGetsFreshIdsAndAbove128RanksSeveral) {
  if (Role() == "job") {
    // 130 ranks, as 10 workers with 13 GPUs each.
    OnEachWorker(10, [](Worker& worker) {
      std::vector<int> devices(13);
      std::iota(devices.begin(), devices.end(), 13 * worker.world().rank());
      EXPECT_EQ(Communicator::CreateForDevices(worker.world(), devices)
                    .value()[12]
                    .rank(),
                devices[12]);
      for (int again = 0; again < 2; ++again) {
        Communicator comm =
            Communicator::Create(worker.world(), "nccl", {.ranks_per_id = 4})
                .value();
        EXPECT_EQ(Sum(comm, 1), 10);
      }
    });
    return;
  }
  Process job(
      Join({"sh", "-c", "ulimit -n $(ulimit -Hn); exec \"$@\"", "sh"},
           ThisTest()),
      {{"ROLE", "job"}, {"FAKE_NCCL_TRACE", "1"}, {"FAKE_GPU_COUNT", "130"}});
  std::set<std::string> attempts;
  for (int i = 0; i < 130; ++i) attempts.insert(job.Await("init with 2 ids: "));
  for (int i = 0; i < 20; ++i) attempts.insert(job.Await("init with 3 ids: "));
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_EQ(attempts.size(), 3);
}

TEST_F(Nccl, OneThreadDrivesSeveralGpus) {
  OnEachWorker(2, [](Worker& worker) {
    const std::vector<int> devices =
        worker.world().rank() == 0 ? std::vector{0, 1, 2} : std::vector{3};
    for (const bool check : {false, true}) {
      auto comms = Communicator::CreateForDevices(worker.world(), devices,
                                                  {.check = check})
                       .value();
      std::vector<int> values = devices;
      std::vector<Work> works;
      Communicator::Together([&] {
        for (size_t i = 0; i < comms.size(); ++i) {
          EXPECT_EQ(comms[i].rank(), devices[i]);
          works.push_back(
              comms[i].AllReduce(OnGpu(values[i], comms[i]), ReduceOp::kSum));
        }
      });
      for (const Work& work : works) ASSERT_OK(work.Wait());
      EXPECT_THAT(values, ::testing::Each(6));
      InParallel(std::ssize(comms),
                 [&](int i) { EXPECT_OK(comms[i].Close()); });
    }
  });
}

TEST_F(Nccl, WorkRunsOnTheCallersStreamAndCanBeOrderedOntoAnother) {
  OnEachWorker(2, [](Worker& worker) {
    Communicator comm = Communicator::Create(worker.world(), "nccl").value();
    std::array<Stream, 2> streams{};
    for (Stream& stream : streams) {
      Fake<int(Stream*, unsigned)>("cuStreamCreate")(&stream, 0);
    }
    int value = 21;
    int copy = 0;
    if (comm.rank() == 1) ASSERT_OK(worker.world().Barrier());
    const Work work =
        comm.AllReduce(OnGpu(value, comm), ReduceOp::kSum, streams[0]);
    ASSERT_OK(work.OrderBefore(streams[1]));
    Fake<int(void*, void*, size_t, Stream)>("cuMemcpyAsync")(
        &copy, &value, sizeof(int), streams[1]);
    if (comm.rank() == 0) {
      EXPECT_FALSE(work.Poll());
      ASSERT_OK(worker.world().Barrier());
    }
    Fake<int(Stream)>("cuStreamSynchronize")(streams[1]);
    EXPECT_EQ(copy, 42);
    EXPECT_TRUE(work.Poll());
  });
}

TEST_F(Nccl, CheckingModeReportsAnInputThatChangedInFlight) {
  OnEachWorker(2, [](Worker& worker) {
    Communicator comm =
        Communicator::Create(worker.world(), "nccl", {.check = true}).value();
    // More than the fake's socket takes, so the send is still in flight.
    const Buffer data = comm.Allocate(DataType::kUint8, {8 << 20}).value();
    if (comm.rank() == 1) {
      ASSERT_OK(worker.world().Barrier());
      comm.Recv(data, 0).IgnoreError();
      return;
    }
    Stream stream = nullptr;
    Fake<int(Stream*, unsigned)>("cuStreamCreate")(&stream, 0);
    Fake<void()>("FakeForgetBlockedSends")();
    const Work work = comm.ISend(data, 1, stream);
    Fake<void()>("FakeAwaitBlockedSend")();
    ++*static_cast<char*>(data.data());
    ASSERT_OK(worker.world().Barrier());
    EXPECT_THAT(work.Wait(), Fails(StatusCode::kInvalidArgument,
                                   "changed an input of Send"));
  });
}

TEST_F(Nccl, ABarrierFindsAMismatchWithTheCoordinatorAway) {
  Daemon daemon(Prompt());
  const std::vector<Worker> workers = JoinAll(daemon.Options(2));
  InParallel(2, [&](int rank) {
    Communicator comm =
        Communicator::Create(workers[rank].world(), "nccl").value();
    ASSERT_OK(comm.Barrier().Wait());
    if (rank == 0) daemon.process().Signal(SIGTERM);
    ASSERT_FALSE(workers[rank].store().Get("never").ok());
    int value = 0;
    ASSERT_OK(comm.AllReduce(OnGpu(value, comm),
                             rank == 0 ? ReduceOp::kMin : ReduceOp::kMax)
                  .Wait());
    EXPECT_THAT(comm.Close(),
                Fails(StatusCode::kInvalidArgument, "ranks disagree"));
  });
}

TEST_F(Nccl, AMismatchThatHangsIsNamedFromTheHeartbeats) {
  const Daemon daemon({"--heartbeat=500ms"});
  const std::vector<Worker> workers = JoinAll(daemon.Options(3));
  InParallel(3, [&](int rank) {
    Communicator comm =
        Communicator::Create(workers[rank].world(), "nccl").value();
    const Buffer data = comm.Allocate(DataType::kInt32, {64}).value();
    for (int i = 0; i < 5; ++i) ASSERT_EQ(Sum(comm, 1), 3);
    // Rank 2 hangs, and the others get garbage and make no further call.
    comm.AllReduce(data.Slice(0, rank == 2 ? 64 : 1), ReduceOp::kSum)
        .Wait()
        .IgnoreError();
    PollUntil([&] { return !comm.status().ok(); });
    EXPECT_THAT(comm.status(),
                Fails(StatusCode::kInvalidArgument,
                      R"(collective 6: .*\[1\].*rank 2 .*\[64\])"));
  });
}

TEST_F(Nccl, ADeathEndsInitAndCollectivesEvenIfAbortNeverReturns) {
  if (Role() == "survivor") {
    Worker worker = Worker::Join({.rank = 0, .min_size = 1}).value();
    absl::StatusOr<Communicator> comm =
        Communicator::Create(worker.world(), "nccl");
    int value = 1;
    if (comm.ok()) Say("in a collective");
    EXPECT_THAT(
        comm.ok() ? comm->AllReduce(OnGpu(value, *comm), ReduceOp::kSum).Wait()
                  : comm.status(),
        Fails(StatusCode::kAborted, "rank 1 .*closed its connection"));
    comm = Communicator::Create(worker.Rejoin().value(), "nccl");
    EXPECT_EQ(Sum(comm.value(), 5), 5);
    return;
  }
  if (Role() == "victim") {
    const Worker worker = Worker::Join().value();
    const auto comm = Communicator::Create(worker.world(), "nccl");
    WaitToBeKilled();
  }
  for (const std::string hang : {"init", ""}) {
    const Daemon daemon(Prompt());
    Process victim(ThisTest(),
                   Merge(daemon.Environment(2),
                         {{"ROLE", "victim"}, {"FAKE_NCCL_HANG", hang}}));
    daemon.AwaitStatus("has 1 of 2");
    Process survivor(
        ThisTest(), Merge(daemon.Environment(2),
                          {{"ROLE", "survivor"}, {"FAKE_NCCL_HANG", "abort"}}));
    hang.empty() ? survivor.Await("in a collective")
                 : victim.Await("hangs in init");
    victim.Signal(SIGKILL);
    EXPECT_EQ(survivor.Wait(), 0);
  }
}

TEST_F(Nccl, AnInitThatCannotConnectEndsAtItsDeadlineOrAnInterrupt) {
  if (Role() == "job") {
    OnEachWorker(2, [](Worker& worker) {
      const auto late = Fails(StatusCode::kDeadlineExceeded,
                              "init timed out.*127.0.0.1.*IFNAME=\"eth9\"");
      EXPECT_THAT(Communicator::Create(worker.world(), "nccl",
                                       {.timeout = absl::Seconds(2)}),
                  late);
      EXPECT_THAT(CreateNcclComm(worker.world(), worker.world().rank(),
                                 absl::Seconds(2)),
                  late);
    });
    OnEachWorker(2, [](Worker& worker) {
      const Group world = worker.world();
      for (const bool raw : {false, true}) {
        // Long after the rounds that come before init.
        int checks = 0;
        const Interruptible scope(
            [&] { return world.rank() == 0 && ++checks > 20; });
        EXPECT_THAT(raw ? CreateNcclComm(world, world.rank()).status()
                        : Communicator::Create(world, "nccl").status(),
                    Fails(StatusCode::kCancelled, ""));
      }
    });
    return;
  }
  EXPECT_EQ(Process(ThisTest(), {{"ROLE", "job"},
                                 {"FAKE_NCCL_HANG", "init"},
                                 {"NCCL_SOCKET_IFNAME", "eth9"}})
                .Wait(),
            0);
}

TEST_F(Nccl, ARawCommunicatorIsTheCallersAndOutlivesAFailure) {
  OnEachWorker(2, [](Worker& worker) {
    const Group world = worker.world();
    ncclComm* raw = CreateNcclComm(world, world.rank()).value();
    std::promise<absl::Status> told;
    world.OnFailure([&](const absl::Status& cause) { told.set_value(cause); });
    ASSERT_OK(world.Barrier());
    if (world.rank() == 1) {
      EXPECT_OK(worker.Leave(absl::InternalError("broke")));
    } else {
      EXPECT_THAT(told.get_future().get(),
                  Fails(StatusCode::kAborted, "rank 1 .*broke"));
    }
    // The fake ends the process if the handle has been aborted or freed.
    EXPECT_EQ(Fake<int(ncclComm*)>("ncclCommDestroy")(raw), 0);
  });
}

}  // namespace
}  // namespace muster::testing
