// `muster run`, and the programs that the README shows under it.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/cluster.h"
#include "wire/environment.h"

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
  EXPECT_THAT(job.output(), ::testing::ContainsRegex(
                                "first cause: rank 1 .*exited with status 7"));
}

TEST(Run, ACallEndsEvenIfTheLauncherIsFrozen) {
  if (Role() == "worker") {
    const Worker worker = Worker::Join().value();
    const pid_t launcher = std::stoi(wire::GetEnv("LAUNCHER"));
    kill(launcher, SIGSTOP);
    EXPECT_THAT(worker.store().WithTimeout(absl::Seconds(1)).Get("never"),
                Fails(StatusCode::kUnavailable, "stopped answering"));
    kill(launcher, SIGCONT);
    return;
  }
  EXPECT_EQ(Process(Join({"sh", "-c", "LAUNCHER=$$ exec \"$@\"", "sh"},
                         Launch(Join({"--heartbeat=100ms"}, ThisTest()))),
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

TEST(Run, NoDescendantOutlivesItsWorkerOrAKilledLauncher) {
  for (const bool killed : {false, true}) {
    // The grandchild leaves its session, and loses its parent.
    Process job(
        Launch({"sh", "-c",
                StrCat("(setsid sleep 1000 & echo pid $!); echo pid $$; ",
                       killed ? "sleep 1000" : "")}));
    const std::array pids = {job.Await("pid "), job.Await("pid ")};
    if (killed) job.Signal(SIGKILL);
    EXPECT_EQ(job.Wait(), killed ? -SIGKILL : 0);
    for (const std::string& pid : pids) {
      PollUntil([&] { return !std::filesystem::exists("/proc/" + pid); });
    }
  }
}

TEST(Run, TakesTorchrunsFlagsAndVariablesAndSetsItsEnvironment) {
  Process job(Launch({"--nproc_per_node=9", "--log_dir=", "--nproc_per_node",
                      "2", "--master_addr=", "--rdzv_id=id",
                      "--monitor_interval=1", "--rdzv-conf=is_host=1", "env"}),
              {{"PET_ROLE", "trainer"},
               {"PET_MAX_RESTARTS", "010"},
               {"PET_RDZV_ID", "beaten"},
               {"PET_VIRTUAL_LOCAL_RANK", "1"},
               {"PET_MODULE", "0"},
               {"CUDA_VISIBLE_DEVICES", "4,6"}});
  EXPECT_EQ(job.Wait(), 0);
  for (const char* line :
       {"RANK=1", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2", "GROUP_RANK=0",
        "ROLE_NAME=trainer", "ROLE_RANK=1", "MASTER_ADDR=127.0.0.1",
        "TORCHELASTIC_RUN_ID=id", "TORCHELASTIC_MAX_RESTARTS=10",
        "TORCHELASTIC_USE_AGENT_STORE=True", "OMP_NUM_THREADS=1",
        "CUDA_VISIBLE_DEVICES=6"}) {
    EXPECT_THAT(job.output(), HasSubstr(StrCat("\n", line, "\n")));
  }
  EXPECT_THAT(job.output(), AllOf(Not(HasSubstr("\nLOCAL_RANK=1")),
                                  HasSubstr("--monitor-interval has no effect"),
                                  HasSubstr("\"is_host\" has no effect")));
}

TEST(Run, PassesArgumentsAsTheyAre) {
  Process job(
      Launch({"-n", "1", "printf", "<%s>", "[64,128]", "[]", "", "--nnodes=2",
              "--", "-h", "status", "++", "--role=", "${local_rank}"}));
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_EQ(job.output(),
            "<[64,128]><[]><><--nnodes=2><--><-h><status><++><--role=><0>");
  Process typo(Launch({"--nodes=2", "true"}));
  EXPECT_NE(typo.Wait(), 0);
  EXPECT_THAT(typo.output(), HasSubstr("--nodes=2"));
}

TEST(Run, CountsGpus) {
  if (FakeGpu().empty()) GTEST_SKIP() << "built without NCCL";
  Process job(
      Launch({"--nproc-per-node=auto", "sh", "-c", "echo size $WORLD_SIZE"}),
      Merge(FakeGpu(), {{"FAKE_GPU_COUNT", "3"}}));
  EXPECT_EQ(job.Await("size "), "3");
}

TEST(Run, LosesNoOutputAndMixesNoLines) {
  // awk writes whole buffers, which end in the middle of lines.
  Process job(Launch({"-n", "4", "sh", "-c",
                      R"(seq 50000 | awk "{ print $RANK, \$1, $RANK }")"}));
  EXPECT_EQ(job.Wait(), 0);
  const std::string output = job.output();
  std::array<int, 4> counts{};
  for (const std::string_view line :
       absl::StrSplit(output, '\n', absl::SkipEmpty())) {
    const int rank = line[0] - '0';
    ASSERT_EQ(line, StrCat(rank, " ", ++counts.at(rank), " ", rank));
  }
  EXPECT_THAT(counts, ::testing::Each(50000));
}

TEST(Run, RedirectsTeesAndFilters) {
  Process job(
      Launch({"-n", "3", "--log-dir", NewFolder(), "-r", "0:3", "-t", "1:1,2:1",
              "--local-ranks-filter=0,1", "--duplicate-stdout-filters=t,,1",
              "--log-line-prefix-template=<${rank}>", "sh", "-c",
              "echo out,$RANK; echo more; echo error$RANK >&2"}));
  const std::string folder = job.Await("logs are in ") + "/attempt_0/";
  EXPECT_EQ(job.Wait(), 0);
  const std::string output = job.output();
  EXPECT_THAT(std::vector<std::string>(absl::StrSplit(
                  output.substr(output.find('\n')), '\n', absl::SkipEmpty())),
              ::testing::UnorderedElementsAre("<1>out,1", "<1>more", "error1"));
  const auto read = [&](const char* name) {
    return (std::stringstream() << std::ifstream(folder + name).rdbuf()).str();
  };
  EXPECT_EQ(read("0/stderr.log"), "error0\n");
  EXPECT_EQ(read("2/stdout.log"), "out,2\nmore\n");
  EXPECT_EQ(read("filtered_stdout.log"), "<1>out,1\n");
}

TEST(Run, OnATerminalAWorkerHasOneTooAndItsPromptIsShown) {
  // The terminal's input comes only once the prompt has appeared on it.
  const std::string script = R"(cd $FOLDER; mkfifo keys; touch screen
    (until grep -q '(Pdb) ' screen; do sleep 0.02; done; echo next; exec sleep 1000) >keys 2>/dev/null &
    script -qefc "$MUSTER run sh -c 'test -t 1 && printf \"(P%s) \" db && read line && echo got \$line'" screen <keys; kill $!)";
  Process terminal({"sh", "-ec", script},
                   {{"FOLDER", NewFolder()},
                    {"MUSTER", std::filesystem::absolute(kMuster)},
                    {"SHELL", "/bin/sh"}});
  terminal.Await("got next");
  EXPECT_EQ(terminal.Wait(), 0);
}

TEST(Run, TheCoordinatorServesThroughoutTheGrace) {
  Process job(Launch(
      {"-n", "2", "sh", "-c",
       "trap 'exec cli/muster-check' TERM; echo up; sleep 1000 & wait"}));
  for (int i = 0; i < 2; ++i) job.Await("up");
  job.Signal(SIGTERM);
  job.Await("sum 3 verified");
  EXPECT_EQ(job.Wait(), 128 + SIGTERM);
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
