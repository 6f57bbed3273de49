// `muster run`, and the programs that the README shows under it.
#include <unistd.h>

#include <csignal>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"

namespace muster::testing {
namespace {

using absl::StrCat;

Command Launch(const Command& rest) { return Join({kMuster, "run"}, rest); }

TEST(Run, TheDemoPrintsTheVerifiedSumFromFourProcesses) {
  Process job(Launch({"--nproc-per-node", "4", kMusterCheck}));
  EXPECT_EQ(job.Wait(), 0);
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_THAT(job.output(), ::testing::ContainsRegex(StrCat(
                                  "rank ", rank, " of 4, .*sum 10 verified")));
  }
}

TEST(Run, AFailureEndsTheJobAndIsNamedToThoseWhoWait) {
  Process job(Launch({"-n", "3", "sh", "-c",
                      "[ $RANK = 1 ] && exit 7; exec cli/muster-check"}));
  EXPECT_EQ(job.Wait(), 1);
  EXPECT_THAT(job.output(),
              ::testing::ContainsRegex(
                  "first cause: local rank 1 .*exited with status 7"));
}

TEST(Run, ACallEndsEvenIfTheLauncherIsFrozen) {
  if (Role() == "worker") {
    const Worker worker = Worker::Join().value();
    kill(getppid(), SIGSTOP);
    EXPECT_THAT(worker.store().WithTimeout(absl::Seconds(1)).Get("never"),
                Fails(StatusCode::kUnavailable, "stopped answering"));
    kill(getppid(), SIGCONT);
    return;
  }
  EXPECT_EQ(Process(Launch(Join({"--heartbeat=100ms"}, ThisTest())),
                    {{"ROLE", "worker"}})
                .Wait(),
            0);
}

TEST(Run, SaysWhatItCannotStartOrFind) {
  Process missing(Launch({"no-such-program"}));
  EXPECT_EQ(missing.Wait(), 1);
  EXPECT_THAT(missing.output(), HasSubstr(R"(cannot start "no-such-program")"));
  Process unknown(Launch({"-n", "2", kMusterCheck, "--backend", "rccl"}));
  EXPECT_EQ(unknown.Wait(), 1);
  EXPECT_THAT(unknown.output(),
              HasSubstr("use one of builtin, gloo, mpi, nccl"));
}

TEST(Run, ForwardsSignalsAndKillsWhatOutstaysTheGrace) {
  Process job(Launch({"--shutdown-timeout=200ms", "sh", "-c",
                      "trap 'echo usr1' USR1; trap 'echo term' TERM; echo up; "
                      "while :; do sleep 1000 & wait; done"}));
  job.Await("up");
  job.Signal(SIGUSR1);
  job.Await("usr1");
  job.Signal(SIGTERM);
  job.Await("term");
  EXPECT_EQ(job.Wait(), 128 + SIGTERM);
}

TEST(Run, WorkersDoNotOutliveAKilledLauncher) {
  Process job(Launch({"-n", "2", "sh", "-c", "echo up; exec sleep 1000"}));
  job.Await("up");
  job.Signal(SIGKILL);
  EXPECT_EQ(job.Wait(),
            -SIGKILL);  // Which also waits for their output to close.
}

TEST(Run, ReplacesOnlyTheDeadWorkerAndOnlySoOften) {
  Process job(
      Launch({"-n", "2", "--on-failure=replace", "--max-restarts=2", "sh", "-c",
              "echo start $RANK.$MUSTER_RESTART_COUNT; [ $RANK = 0 ] && exec "
              "sleep 1000; exit 3"}));
  EXPECT_EQ(job.Wait(), 1);
  EXPECT_THAT(job.output(),
              AllOf(HasSubstr("start 1.2"), Not(HasSubstr("start 1.3")),
                    Not(HasSubstr("start 0.1"))));
}

// Wraps the training example so that each worker says its pid.
Command Train(const Command& flags) {
  return Join(Launch(flags),
              {"sh", "-c", "echo worker $$; exec examples/train --steps 1500"});
}

TEST(Train, EndsWithTheSameWeightsWhateverIsKilledOrStopped) {
  Process calm(Train({"-n", "4"}));
  const std::string weights = calm.Await("final weights ");
  EXPECT_EQ(calm.Wait(), 0);

  std::mt19937 random(1);
  for (const int spares : {0, 1}) {
    Process job(Train({"-n", StrCat(4 + spares), StrCat("--spares=", spares),
                       "--on-failure=replace", "--max-restarts=9",
                       "--heartbeat=200ms", "--silence-timeout=2s"}));
    std::vector<pid_t> pids;
    pids.reserve(4 + spares);
    for (int i = 0; i < 4 + spares; ++i) {
      pids.push_back(std::stoi(job.Await("worker ")));
    }
    for (const int signal : {SIGKILL, SIGKILL, SIGSTOP, SIGKILL}) {
      job.Await("loss");
      pid_t& victim = pids[random() % pids.size()];
      kill(victim, signal);
      victim = std::stoi(job.Await("worker "));
    }
    EXPECT_EQ(job.Await("final weights "), weights);
    EXPECT_EQ(job.Wait(), 0);
  }
}

}  // namespace
}  // namespace muster::testing
