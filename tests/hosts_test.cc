// Several launchers in one job, each standing for a host.
#include <csignal>
#include <fstream>
#include <list>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"

namespace muster::testing {
namespace {

using absl::StrCat;
using ::testing::ContainsRegex;

// Says where it is, and ends with the status that a file gives once that
// exists.
constexpr char kWorker[] =
    R"(echo "up $RANK/$WORLD_SIZE on node $GROUP_RANK after $TORCHELASTIC_RESTART_COUNT"
  while [ ! -s $FOLDER/$RANK.$TORCHELASTIC_RESTART_COUNT ]; do sleep 0.02; done
  echo "last words of $RANK" >&2; exit $(cat $FOLDER/$RANK.$TORCHELASTIC_RESTART_COUNT))";

class Launchers : public ::testing::Test {
 protected:
  Process& Start(const std::string& host, const Command& flags,
                 const Command& program = {"sh", "-c", kWorker}) {
    return launchers_.emplace_back(
        Join(Join({kMuster, "run", "--heartbeat=100ms"}, flags), program),
        Merge(daemon_.Direct(), {{"MUSTER_HOST", host}, {"FOLDER", folder_}}));
  }

  void End(int rank, int restarts, int status) const {
    std::ofstream(StrCat(folder_, "/", rank, ".", restarts)) << status;
  }

  Daemon daemon_{Join(Prompt(), {"--last-call=100ms"})};
  const std::string folder_ = NewFolder();
  std::list<Process> launchers_;
};

TEST_F(Launchers, HonourStatedRanksAndCountsOfTheirOwn) {
  Process& second = Start("a.x", {"--nnodes=2", "--node_rank=1", "-n", "1"});
  Process& first = Start("a.y", {"--nnodes=2", "--node_rank=0", "-n", "2"});
  EXPECT_EQ(second.Await("up "), "2/3 on node 1 after 0");
  for (const int rank : {0, 1, 2}) End(rank, 0, 0);
  EXPECT_EQ(first.Wait(), 0);
  EXPECT_EQ(second.Wait(), 0);
  daemon_.AwaitStatus("no jobs");
}

TEST_F(Launchers, AllRestartAndThenAllEndWithTheFirstCauseSparesToo) {
  const Command flags = {"--nnodes=2", "--max-restarts=1"};
  Process& a = Start("a", flags);
  Process& b = Start("b", flags);
  a.Await("up 0/2");
  b.Await("up 1/2");
  Start("c", flags).Await("gets a rank when");
  End(0, 0, 3);
  EXPECT_EQ(b.Await("up "), "1/2 on node 1 after 1");
  End(1, 1, 7);
  for (Process& launcher : launchers_) {
    EXPECT_EQ(launcher.Wait(), 1);
    EXPECT_THAT(
        launcher.output(),
        ContainsRegex(
            "first cause: .*rank 1 on host b [^\n]* exited with status 7"));
  }
  EXPECT_THAT(a.output(), HasSubstr("status 7\n    last words of 1\n"));
}

TEST_F(Launchers, ASpareHostTakesADeadOnesPlaceAndTheDeathIsTheCause) {
  const Command flags = {"--nnodes=2", "--max-restarts=1"};
  Process& a = Start("a", flags);
  Process& b = Start("b", flags);
  a.Await("up 0/2");
  b.Await("up 1/2");
  Process& c = Start("c", flags);
  c.Await("gets a rank when");
  a.Signal(SIGKILL);
  a.Wait();
  End(1, 0, 1);
  EXPECT_THAT(b.Await("restart 1 of 1, because "),
              ContainsRegex("on host a .*closed its connection"));
  EXPECT_EQ(c.Await("up "), "0/2 on node 0 after 1");
  for (const int rank : {0, 1}) End(rank, 1, 0);
  EXPECT_EQ(b.Wait(), 0);
  EXPECT_EQ(c.Wait(), 0);
}

TEST_F(Launchers, GrowAndDrainWithoutUsingARestart) {
  Process& a = Start("a", {"--nnodes=1:2"});
  a.Await("up 0/1");
  Process& b = Start("b", {"--nnodes=1:2"});
  EXPECT_EQ(a.Await("up "), "0/2 on node 0 after 0");
  b.Await("up 1/2");
  EXPECT_EQ(Process({kMuster, "drain", "a"}, daemon_.Direct()).Wait(), 0);
  EXPECT_EQ(a.Wait(), 0);
  b.Await("up 0/1");
  End(0, 0, 0);
  EXPECT_EQ(b.Wait(), 0);
}

TEST_F(Launchers, ShrinkWhenOneIsTerminated) {
  const Command flags = {"--nnodes=1:2", "--max-restarts=1"};
  Process& a = Start("a", flags);
  Process& b = Start("b", flags);
  a.Await("/2 on node");
  b.Await("/2 on node");
  b.Signal(SIGTERM);
  EXPECT_THAT(a.Await("restart 1 of 1, because "),
              ContainsRegex("host b .*SIGTERM"));
  a.Await("up 0/1");
  End(0, 1, 0);
  EXPECT_EQ(a.Wait(), 0);
  EXPECT_EQ(b.Wait(), 128 + SIGTERM);
}

TEST_F(Launchers, ThatDisagreeAreTold) {
  Start("a", {"--nnodes=2", "--max-restarts=1"});
  Start("b", {"--nnodes=2"});
  for (Process& launcher : launchers_) {
    EXPECT_EQ(launcher.Wait(), 1);
    EXPECT_THAT(launcher.output(), AllOf(HasSubstr("--max-restarts=0"),
                                         HasSubstr("--max-restarts=1")));
  }
}

TEST_F(Launchers, LeaveWorkersRunningWhenTheCoordinatorIsGone) {
  for (const char* host : {"a", "b"}) Start(host, {"--nnodes=2"});
  for (Process& launcher : launchers_) launcher.Await("up ");
  daemon_.Stop(SIGKILL);
  const Daemon without_the_job({"--credential", daemon_.Options(1).credential},
                               daemon_.address());
  for (Process& launcher : launchers_) launcher.Await("the workers run on");
  for (const int rank : {0, 1}) End(rank, 0, 0);
  for (Process& launcher : launchers_) EXPECT_EQ(launcher.Wait(), 0);
}

TEST_F(Launchers, ReplaceAWorkerAndAWholeHostAndTheWeightsAreTheSame) {
  const Command train = {"examples/train", "--steps=1200"};
  Process calm(Join({kMuster, "run", "-n", "4"}, train));
  const std::string weights = calm.Await("final weights ");
  const Command flags = {"--nnodes=2", "-n", "2", "--on-failure=replace"};
  const Command program =
      Join({"sh", "-c", "echo worker $$; exec \"$@\"", "sh"}, train);
  Process& a = Start("a", flags, program);
  Process& b = Start("b", flags, program);
  const pid_t victim = std::stoi(b.Await("worker "));
  a.Await("step 50,");
  kill(victim, SIGKILL);
  a.Await("was killed by SIGKILL");
  b.Signal(SIGKILL);
  Process& c = Start("c", flags, program);
  EXPECT_EQ(a.Await("final weights "), weights);
  EXPECT_EQ(a.Wait(), 0);
  EXPECT_EQ(c.Wait(), 0);
  EXPECT_THAT(a.output(), Not(ContainsRegex("worker .*worker .*worker ")));
}

TEST_F(Launchers, HoldOneConnectionEach) {
  const Proxy proxy(daemon_.port());
  Process& job =
      Start("a", {"--coordinator", proxy.address(), "-n", "4"}, {kMusterCheck});
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_EQ(proxy.connections(), 1);
}

TEST(Endpoint, ServesOneRunAfterAnother) {
  const auto hosts = Hosts::Create(2);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  const Command runs = {"sh", "-ec",
                        "for i in 1 2 3 4 5; do cli/muster run --insecure "
                        "--nnodes=2 --master-addr=10.77.0.1 echo run $i; done"};
  Process head(Join(hosts->On(0), runs));
  Process other(Join(hosts->On(1), runs));
  for (Process* host : {&head, &other}) {
    host->Await("run 5");
    EXPECT_EQ(host->Wait(), 0);
  }
}

TEST(Endpoint, ItsHostServesAllJobsUntilTheLastHasLeftWhateverItsName) {
  const auto hosts = Hosts::Create(2);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  const std::string folder = NewFolder();
  const auto launch = [&](int host, const std::string& id) {
    // On its own host, the name leads to loopback.
    const std::string file = NewFolder() + "/hosts";
    std::ofstream(file) << (host == 0 ? "127.0.1.1" : "10.77.0.1")
                        << " alias\n";
    return Join(hosts->On(host),
                {"unshare", "--mount", "sh", "-ec",
                 R"(mount --bind "$0" /etc/hosts; exec "$@")", file, kMuster,
                 "run", "--nnodes=2", "--master-addr=alias", "--rdzv-id", id});
  };
  const Variables home = {
      {"HOME", folder}, {"XDG_CONFIG_HOME", ""}, {"FOLDER", folder}};
  Process owner(Join(launch(0, "first"), {kMusterCheck}), home);
  std::list<Process> others;
  for (int i = 0; i < 2; ++i) {
    others.emplace_back(Join(launch(1, "second"), {"sh", "-c", kWorker}), home);
  }
  for (Process& other : others) other.Await("up ");
  Process peer(Join(launch(1, "first"), {kMusterCheck}), home);
  EXPECT_EQ(peer.Wait(), 0);
  owner.Await("rank 0 of 2");
  owner.Await("stays while other hosts use its coordinator");
  for (const int rank : {0, 1}) {
    std::ofstream(StrCat(folder, "/", rank, ".0")) << 0;
  }
  for (Process& other : others) {
    EXPECT_EQ(other.Wait(), 0);
    EXPECT_THAT(other.output(), Not(HasSubstr("run on")));
  }
  EXPECT_EQ(owner.Wait(), 0);
}

}  // namespace
}  // namespace muster::testing
