// Unmodified PyTorch under `muster run`. MUSTER_PYTORCH names its interpreter.
#include <csignal>
#include <fstream>
#include <list>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

using absl::StrCat;

constexpr char kFeatures[] = "tests/torch/features.py";

class Torch : public ::testing::Test {
 protected:
  void SetUp() override {
    if (python_.empty()) GTEST_SKIP() << "MUSTER_PYTORCH is not set";
    hosts_ = Hosts::Create(3);
    if (hosts_ == nullptr) {
      GTEST_SKIP() << "network namespaces cannot be created here";
    }
    daemon_.emplace(Command{"--last-call=50s"}, "0.0.0.0:0", hosts_->On(0));
  }

  Process& Start(int host, const Command& arguments) {
    return launchers_.emplace_back(
        Join(Join(hosts_->On(host), {kMuster, "run"}), arguments),
        Variables{{"PYTHON_EXEC", python_},
                  {"GLOO_SOCKET_IFNAME", "cable"},
                  {"HOME", folder_},
                  {"MUSTER_CREDENTIAL", daemon_->Options(1).credential}});
  }

  std::string Coordinator() const {
    return StrCat("--coordinator=10.77.0.1:", daemon_->port());
  }

  void RunOnThreeHosts(const Command& flags, const std::string& mode) {
    for (const int host : {2, 1, 0}) {
      Start(host, Join(flags, {"--nnodes=3", kFeatures, mode, folder_}));
    }
    for (Process& launcher : launchers_) {
      launcher.Await(" of 3 is done");
      EXPECT_EQ(launcher.Wait(), 0);
    }
  }

  void KillAHost(const Command& flags, int victim) {
    std::array<Process*, 3> launchers{};
    for (const int host : {0, 1, 2}) {
      launchers[host] =
          &Start(host, Join(flags, {"--nnodes=2:3", "--max-restarts=1",
                                    "tests/torch/resume.py", folder_}));
    }
    for (Process* launcher : launchers) launcher->Await("saved");
    launchers[victim]->Signal(SIGKILL);
    for (const int host : {0, 1, 2}) {
      if (host == victim) continue;
      EXPECT_THAT(launchers[host]->Await("restart 1 of 1, because "),
                  HasSubstr(StrCat("on host host", victim)));
      EXPECT_EQ(launchers[host]->Await("resumed at step "),
                "6 with 2 ranks after 1 restart");
    }
    for (const int host : {0, 1, 2}) {
      EXPECT_EQ(launchers[host]->Wait(), host == victim ? -SIGKILL : 0);
    }
  }

  const std::string python_ = wire::GetEnv("MUSTER_PYTORCH");
  const std::string folder_ = NewFolder();
  std::unique_ptr<Hosts> hosts_;
  std::optional<Daemon> daemon_;
  std::list<Process> launchers_;
};

TEST_F(Torch, RunsOnOneHost) {
  Process& job = Start(
      0, {"--standalone", "--nproc_per_node=2", kFeatures, "all", folder_});
  job.Await(" of 2 is done");
  EXPECT_EQ(job.Wait(), 0);
}

TEST_F(Torch, RunsOnThreeHostsOfWhichTheEndpointsComesFirst) {
  RunOnThreeHosts({"--rdzv_backend=c10d", "--rdzv_endpoint=10.77.0.3"}, "all");
  EXPECT_THAT(launchers_.front().output(), HasSubstr("rank 0 of 3"));
}

TEST_F(Torch, RunsWithAStoreOnEachHost) {
  RunOnThreeHosts({Coordinator(), "--store=local"}, "groups");
}

TEST_F(Torch, ResumesAfterTheFirstHostIsKilledWithADaemon) {
  KillAHost({Coordinator()}, 0);
}

TEST_F(Torch, ResumesAfterAnotherHostIsKilledWithoutOne) {
  KillAHost({"--rdzv-backend=c10d", "--rdzv-endpoint=10.77.0.1",
             "--rdzv-conf=last_call_timeout=50"},
            1);
}

// KILLS sets the number of restarts.
TEST_F(Torch, RunsOnThroughRestartsOfTheDaemon) {
  const std::string stop = folder_ + "/stop";
  for (const int host : {0, 1}) {
    Start(host, {Coordinator(), "--nnodes=2", "tests/torch/outage.py", stop});
  }
  Process& first = launchers_.front();
  const std::string kills = wire::GetEnv("KILLS");
  for (int left = kills.empty() ? 20 : std::stoi(kills);
       left >= 0 && !HasFailure(); --left) {
    const auto turns = std::ranges::count(first.output(), '\n');
    first.Await(StrCat("turn ", turns + 2));
    if (left == 0) break;
    daemon_->Stop(SIGKILL);
    daemon_->Start();
  }
  std::ofstream(stop).close();
  for (Process& launcher : launchers_) EXPECT_EQ(launcher.Wait(), 0);
}

TEST_F(Torch, GetsTheSameAnswersAsFromItsOwnServer) {
  Process& job = Start(0, {"tests/torch/differential.py", "1", "2500"});
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_THAT(job.output(), HasSubstr("the answers match for 16 methods"));
}

TEST_F(Torch, ARecordedTracebackIsTheFirstCause) {
  Process& job =
      Start(0, {"--no-python", python_, "-c",
                "from torch.distributed.elastic.multiprocessing.errors import "
                "record\nimport os, sys\n"
                "sys.stderr = open(os.devnull, 'w')\nrecord(lambda: 1 / 0)()"});
  EXPECT_EQ(job.Wait(), 1);
  EXPECT_THAT(job.output(),
              ::testing::ContainsRegex(
                  "first cause: rank 0 .*Traceback.*ZeroDivisionError"));
}

TEST_F(Torch, RunsDdpOverNccl) {
  if (Process({python_, "-c", "import torch; assert torch.cuda.is_available()"})
          .Wait() != 0) {
    GTEST_SKIP() << "PyTorch has no GPU";
  }
  Process job({kMuster, "run", "-n", "2", kFeatures, "nccl", folder_},
              Merge(RealGpu(), {{"PYTHON_EXEC", python_}}));
  EXPECT_EQ(job.Wait(), 0);
}

}  // namespace
}  // namespace muster::testing
