// Deaths, pauses and planned changes, on real processes.
#include <csignal>
#include <future>
#include <list>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"

namespace muster::testing {
namespace {

using absl::StrCat;

constexpr char kTrain[] = "examples/train";

// Blocks until the daemon has been running for longer than its silence timeout:
// a worker that is paused now is then evicted.
void OutlastSilence(const Daemon& daemon) {
  Process canary({kMusterCheck, "--job=canary", "--size=2"},
                 daemon.Environment());
  canary.Await("has 1 of 2");
  canary.Pause();
  PollUntil([&] {
    return Process({kMuster, "status", "canary"}, daemon.Direct()).Wait() != 0;
  });
}

class CpuBackend : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!HasBackend(GetParam())) GTEST_SKIP() << "built without " << GetParam();
  }
};

TEST_P(CpuBackend, ABlockedWaitReturnsTheCauseOfADeathOrASilence) {
  if (Role() == "victim") {
    const Worker worker = Worker::Join({.rank = 1}).value();
    const Communicator comm =
        Communicator::Create(worker.world(), GetParam()).value();
    Say("ready");
    EXPECT_THAT(worker.store().Get("never"),
                Fails(StatusCode::kFailedPrecondition, "is out.*silent"));
    EXPECT_THAT(worker.job_store().Set("k", ""),
                Fails(StatusCode::kFailedPrecondition, "is out"));
    EXPECT_THAT(comm.status(),
                Fails(StatusCode::kFailedPrecondition, "is out"));
    return;
  }
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const Daemon daemon(Impatient());
    Process victim(ThisTest(),
                   Merge(daemon.Environment(), {{"ROLE", "victim"}}));
    const Worker worker = Worker::Join(daemon.Options(2)).value();
    Communicator comm =
        Communicator::Create(worker.world(), GetParam()).value();
    std::promise<absl::Status> told;
    worker.world().OnFailure(
        [&](const absl::Status& cause) { told.set_value(cause); });
    std::vector<float> data(1 << 20);
    const Work work = comm.AllReduce(data, ReduceOp::kSum);
    victim.Await("ready");
    victim.Signal(signal);
    EXPECT_THAT(work.Wait(),
                Fails(StatusCode::kAborted, signal == SIGKILL
                                                ? "rank 1 .*closed its"
                                                : "rank 1 .*silent for 2 s"));
    EXPECT_EQ(told.get_future().get(), work.Wait());
    victim.Signal(SIGCONT);
    EXPECT_EQ(victim.Wait(), signal == SIGKILL ? -SIGKILL : 0);
  }
}

TEST_P(CpuBackend, ATimeoutNamesWhoIsBehindAndFailsAllRanks) {
  const Daemon daemon(Prompt());
  std::vector<Worker> workers = JoinAll(daemon.Options(2));
  std::vector<std::optional<Communicator>> comms(2);
  InParallel(2, [&](int r) {
    comms[r] = Communicator::Create(workers[r].world(), GetParam()).value();
  });
  const Work work = comms[0].value().Barrier();
  EXPECT_THAT(daemon.AwaitStatus("behind: rank 1"),
              HasSubstr("waiting: rank 0 in Barrier()"));
  const absl::Status error = work.Wait(absl::ZeroDuration());
  EXPECT_THAT(error,
              Fails(StatusCode::kDeadlineExceeded, "Barrier.*behind.*rank 1"));
  EXPECT_EQ(comms[1].value().Barrier().Wait(), error);
}

TEST_P(CpuBackend, ARankThatHasFinishedIsNamedAtOnce) {
  OnEachWorker(2, [](Worker& worker) {
    Communicator comm =
        Communicator::Create(worker.world(), GetParam()).value();
    ASSERT_OK(comm.Barrier().Wait());
    if (comm.rank() == 1) return;
    EXPECT_THAT(comm.Barrier().Wait(), Fails(StatusCode::kAborted, "rank 1"));
  });
}

TEST_P(CpuBackend, AReceiveFromARankThatHasFinishedGetsOnlyWhatItSent) {
  OnEachWorker(2, [](Worker& worker) {
    Communicator comm =
        Communicator::Create(worker.world(), GetParam()).value();
    std::vector<int> data = {comm.rank()};
    if (comm.rank() == 1) {
      EXPECT_OK(comm.Send(data, 0));
      return;
    }
    ASSERT_OK(comm.Recv(data, 1));
    EXPECT_THAT(data, ElementsAre(1));
    EXPECT_THAT(comm.Recv(data, 1),
                Fails(StatusCode::kAborted, "rank 1 .*without sending"));
  });
}

TEST_P(CpuBackend, ARankThatExitsWithoutLeavingIsNamed) {
  if (Role() == "worker") {
    const Worker worker = Worker::Join().value();
    Communicator comm =
        Communicator::Create(worker.world(), GetParam()).value();
    ASSERT_OK(worker.world().Barrier());
    if (comm.rank() == 1) _exit(0);
    EXPECT_THAT(comm.Barrier().Wait(),
                Fails(StatusCode::kAborted, "^rank 1 .*exited with status 0"));
    return;
  }
  EXPECT_EQ(Process(Join({kMuster, "run", "--heartbeat=200ms", "-n", "3"},
                         ThisTest()),
                    {{"ROLE", "worker"}})
                .Wait(),
            0);
}

TEST(Builtin, CloseReportsAMessageThatNobodyReceived) {
  OnEachWorker(2, [](Worker& worker) {
    Communicator comm = Communicator::Create(worker.world(), "builtin").value();
    std::vector<int> data = {1};
    if (comm.rank() == 1) ASSERT_OK(comm.Send(data, 0));
    EXPECT_THAT(comm.Close(),
                Fails(StatusCode::kInvalidArgument,
                      "rank 1 called Close.*rank 0: 1 sent, 0 received"));
  });
}

TEST_P(CpuBackend, CheckingModeReportsAnInputThatChangedInFlight) {
  OnEachWorker(2, [](Worker& worker) {
    Communicator comm =
        Communicator::Create(worker.world(), GetParam(), {.check = true})
            .value();
    std::vector<int> input(3);
    std::vector<int> output(6);
    if (comm.rank() == 1) ASSERT_OK(worker.world().Barrier());
    const Work ahead = comm.Barrier();
    const Work work = comm.AllGather(input, output);
    if (comm.rank() == 0) {
      input[2] = 1;
      ASSERT_OK(worker.world().Barrier());
    }
    EXPECT_THAT(work.Wait(), Fails(StatusCode::kInvalidArgument,
                                   "rank 0 changed an input of AllGather"));
  });
}

INSTANTIATE_TEST_SUITE_P(, CpuBackend, ::testing::Values("builtin", "gloo"),
                         [](const auto& info) { return info.param; });

TEST(Liveness,
     BusyAndBrieflyPausedWorkersStayAndSoDoAllWhenTheCoordinatorIsPaused) {
  if (Role() == "paused") {
    EXPECT_OK(Worker::Join().value().world().Barrier());
    return;
  }
  Daemon daemon(Impatient());
  const Daemon clock(Impatient());
  Process paused(ThisTest(), Merge(daemon.Environment(), {{"ROLE", "paused"}}));
  const Worker busy = Worker::Join(daemon.Options(2)).value();
  paused.Pause();
  ASSERT_OK(busy.store().Count());
  paused.Signal(SIGCONT);
  OutlastSilence(daemon);
  daemon.process().Pause();
  OutlastSilence(clock);
  daemon.process().Signal(SIGCONT);
  OutlastSilence(daemon);
  EXPECT_OK(busy.world().Barrier());
  EXPECT_EQ(paused.Wait(), 0);
}

TEST(Liveness, WallClocksDoNotCount) {
  if (Role() == "skewed") {
    const Worker worker = Worker::Join().value();
    Say("joined");
    EXPECT_OK(worker.world().Barrier(absl::Minutes(1)));
    return;
  }
  const std::string shim = "tests/libskewed_clock.so";
  Daemon daemon(Impatient(), "127.0.0.1:0", {"env", "LD_PRELOAD=" + shim});
  Process skewed(ThisTest(), Merge(daemon.Environment(),
                                   {{"ROLE", "skewed"}, {"LD_PRELOAD", shim}}));
  const Worker worker = Worker::Join(daemon.Options(2)).value();
  skewed.Await("joined");
  for (Process* process : {&daemon.process(), &skewed}) {
    process->Signal(SIGURG);
    process->Await("stepped");
    OutlastSilence(daemon);
  }
  EXPECT_OK(worker.world().Barrier());
  EXPECT_EQ(skewed.Wait(), 0);
}

TEST(Liveness, GlooRunsOnWhileTheCoordinatorIsGone) {
  if (!HasBackend("gloo")) GTEST_SKIP() << "built without Gloo";
  Daemon daemon;
  const std::vector<Worker> workers = JoinAll(daemon.Options(2));
  InParallel(2, [&](int rank) {
    Communicator comm =
        Communicator::Create(workers[rank].world(), "gloo").value();
    ASSERT_OK(comm.Barrier().Wait());
    if (rank == 0) daemon.process().Signal(SIGTERM);
    EXPECT_FALSE(workers[rank].store().Get("never").ok());
    EXPECT_OK(comm.Close());
  });
}

TEST(Progress, AStuckRankIsNamedAndOnRequestEvicted) {
  const Daemon daemon(Prompt());
  JoinOptions options = daemon.Options(2);
  std::vector<Worker> workers = JoinAll(options);
  workers[0].ReportProgress(8, "batch");
  workers[1].ReportProgress(7, "batch");
  EXPECT_THAT(daemon.AwaitStatus("behind: rank 1"),
              HasSubstr("has not reached batch 8"));

  options.job = "strict";
  options.evict_stuck_after = absl::Milliseconds(500);
  workers = JoinAll(options);
  EXPECT_THAT(workers[0].world().Barrier(),
              Fails(StatusCode::kAborted, "rank 1 .*stuck.*Barrier"));
}

TEST(Rejoin, AfterAReportedErrorAllKeepTheirRanksAndTheJobStore) {
  OnEachWorker(3, [](Worker& worker) {
    const Group old = worker.world();
    ASSERT_OK(worker.job_store().Set("checkpoint", "7"));
    EXPECT_TRUE(worker.Step(7).value().committed);
    EXPECT_THAT(worker.Step(8, old.rank() != 2).value().vetoes, ElementsAre(2));
    EXPECT_THAT(old.rank() == 1 ? worker.ReportError(absl::InternalError("NaN"))
                                : old.Barrier(),
                Fails(StatusCode::kAborted, "rank 1 .*reported an error: NaN"));
    const Group world = worker.Rejoin().value();
    EXPECT_EQ(world.rank(), old.rank());
    EXPECT_EQ(worker.placement().committed_step, 7);
    EXPECT_EQ(worker.job_store().Get("checkpoint").value(), "7");
    EXPECT_FALSE(old.store().Set("k", "").ok());
    EXPECT_OK(world.Barrier());
  });
}

TEST(Elastic, GrowsAndDrainsAndHonoursASignalAtAgreedSteps) {
  Daemon daemon({"--last-call=100ms"});
  std::list<Process> workers;
  const auto start = [&](const char* host) -> Process& {
    return workers.emplace_back(
        Command{kTrain, "--min-size=1", "--steps=100000000"},
        Merge(daemon.Environment(3), {{"MUSTER_HOST", host}}));
  };
  Process& first = start("a");
  daemon.process().Await("generation 1 of size 1");
  Process& second = start("b");
  daemon.process().Await("generation 2 of size 2");
  Process& third = start("c");
  daemon.process().Await("generation 3 of size 3");
  EXPECT_EQ(Process({kMuster, "drain", "a"}, daemon.Direct()).Wait(), 0);
  EXPECT_EQ(first.Wait(), 0);
  third.Await("rank 0 on host a");
  third.Signal(SIGUSR1);
  EXPECT_EQ(third.Wait(), 0);
  second.Await("departed as planned");
  EXPECT_THAT(daemon.process().output(), Not(HasSubstr("failed")));
}

TEST(Partition, AShortOneIsHarmlessAndALongOneEvictsTheFarSide) {
  if (!Role().empty()) {
    Worker worker = Worker::Join({.min_size = 1}).value();
    Communicator comm = Communicator::Create(worker.world()).value();
    absl::Status status;
    for (int64_t step = 0; status.ok(); ++step) {
      status = worker.Step(step).status();
      if (status.ok()) status = comm.Barrier().Wait();
      if (step % 200 == 0) Say("running");
    }
    Say(StrCat("stopped: ", status.message()));
    const absl::StatusOr<Group> world = worker.Rejoin();
    Say(world.ok() ? StrCat("size ", world->size()) : world.status().message());
    return;
  }
  const auto hosts = Hosts::Create(2);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  const Daemon daemon({"--heartbeat=200ms", "--silence-timeout=6s"},
                      "10.77.0.1:0", hosts->On(0));
  const Variables variables =
      Merge(daemon.Environment(2), {{"ROLE", "worker"}});
  Process near(Join(hosts->On(0), ThisTest()), variables);
  Process far(Join(hosts->On(1), ThisTest()), variables);
  far.Await("running");
  hosts->Partition(true);
  hosts->Partition(false);
  for (int i = 0; i < 3; ++i) far.Await("running");
  EXPECT_THAT(near.output(), Not(HasSubstr("stopped")));
  hosts->Partition(true);
  EXPECT_THAT(near.Await("stopped: "),
              AllOf(HasSubstr("host1"), HasSubstr("silent")));
  near.Await("size 1");
  hosts->Partition(false);
  far.Await("this member is out");
}

}  // namespace
}  // namespace muster::testing
