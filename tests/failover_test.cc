// Two daemons as one service, on three real etcd members.
#include <csignal>
#include <deque>
#include <fstream>
#include <list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/support/cluster.h"
#include "tests/support/load.h"
#include "tests/support/network.h"
#include "transport/credential.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

using absl::StrCat;

constexpr int kClientPort = 12379;

class Etcd {
 public:
  explicit Etcd(int size, const std::string& scheme = "http",
                const Command& flags = {},
                const std::string& first_host = OwnLoopback()) {
    std::vector<std::string> peers;
    for (int i = 0; i < size; ++i) {
      hosts_.push_back(i == 0 ? first_host : OwnLoopback());
      peers.push_back(StrCat(i, "=http://", hosts_[i], ":", kClientPort + 1));
      urls_.push_back(StrCat(scheme, "://", hosts_[i], ":", kClientPort));
    }
    for (int i = 0; i < size; ++i) {
      const std::string peer = peers[i].substr(2);
      members_.emplace_back(
          Join({wire::GetEnv("ETCD"), StrCat("--name=", i), "--data-dir",
                NewFolder() + "/data", "--listen-client-urls", urls_[i],
                "--advertise-client-urls", urls_[i], "--listen-peer-urls", peer,
                "--initial-advertise-peer-urls", peer, "--initial-cluster",
                absl::StrJoin(peers, ",")},
               flags));
    }
    for (Process& member : members_) {
      member.Await("ready to serve client requests");
    }
  }

  std::string endpoints() const { return absl::StrJoin(urls_, ","); }
  const std::string& host(int index) const { return hosts_[index]; }
  Process& member(int index) { return members_[index]; }

  // What etcdctl prints.
  std::string Control(const Command& arguments, int index = 0) const {
    Process control(
        Join({wire::GetEnv("ETCD") + "ctl", "--endpoints", urls_[index]},
             arguments));
    control.Wait();
    return control.output();
  }

 private:
  std::vector<std::string> hosts_;
  std::vector<std::string> urls_;
  std::deque<Process> members_;
};

class Failover : public ::testing::Test {
 protected:
  Failover() {
    // The first daemon reaches etcd only through links that a test can break.
    std::vector<std::string> ways;
    ways.reserve(3);
    for (int i = 0; i < 3; ++i) {
      ways.push_back(ways_.emplace_back(kClientPort, etcd_.host(i)).address());
    }
    first_.emplace(Command{"--etcd", absl::StrJoin(ways, ",")},
                   OwnLoopback() + ":0");
    second_.emplace(Command{"--etcd", etcd_.endpoints(), "--credential",
                            first().Options(1).credential},
                    OwnLoopback() + ":0");
    EXPECT_THAT(first().process().output(), HasSubstr("this daemon leads"));
    options_ = first().Options(4);
    options_.coordinator = StrCat(second().address(), ",", first().address());
    relay_ = RelayIfAsked(options_.coordinator, options_.credential);
  }

  Daemon& first() { return first_.value(); }
  Daemon& second() { return second_.value(); }

  void ExpectNobodyDied() {
    Process events({kMuster, "events", "--coordinator",
                    StrCat(first().address(), ",", second().address())},
                   first().Direct());
    EXPECT_EQ(events.Wait(), 0);
    EXPECT_THAT(events.output(),
                AllOf(HasSubstr("job \"job\""), Not(HasSubstr("failed"))));
  }

  Etcd etcd_{3};
  std::list<Proxy> ways_;
  std::optional<Daemon> first_;
  std::optional<Daemon> second_;
  JoinOptions options_;
  std::shared_ptr<void> relay_;
};

TEST_F(Failover, HoldsWhenTheLeaderIsKilledOrStopped) {
  const Load load(options_);
  Daemon* leader = &first();
  Daemon* other = &second();
  for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) {
    load.AwaitProgress();
    leader->Stop(signal);
    other->process().Await("this daemon leads");
    leader->Start();
    std::swap(leader, other);
  }
  load.AwaitProgress();
  ExpectNobodyDied();
}

TEST_F(Failover, HoldsWhenTheLeaderIsPausedPastItsLease) {
  const Load load(options_);
  JoinOptions loyal = first().Options(1, "loyal");
  loyal.coordinator = first().address();
  const Worker worker = Worker::Join(loyal).value();
  ASSERT_OK(worker.store().Set("k", "v"));
  first().process().Pause();
  const auto read = worker.store().GetAsync("k", absl::Seconds(1));
  second().process().Await("this daemon leads");
  first().process().Signal(SIGCONT);
  first().process().Await("no longer leads");
  EXPECT_THAT(read.Get(), Fails(StatusCode::kUnavailable, "had no effect"));
  load.AwaitProgress();
  ExpectNobodyDied();
}

TEST_F(Failover, HoldsWhenTheLeaderStaysPaused) {
  const Load load(options_);
  load.AwaitProgress();
  first().process().Pause();
  load.AwaitProgress();
  ExpectNobodyDied();
}

TEST_F(Failover, HoldsWhenTheLeaderIsCutOff) {
  const Load load(options_);
  load.AwaitProgress();
  for (Proxy& way : ways_) way.Drop(true);
  second().process().Await("this daemon leads");
  load.AwaitProgress();
  for (Proxy& way : ways_) way.Drop(false);
  EXPECT_EQ(first().process().Await("stands by for the daemon at "),
            second().address());
  load.AwaitProgress();
  ExpectNobodyDied();
}

TEST_F(Failover, HoldsWhenEtcdsOwnLeaderIsKilled) {
  const Load load(options_);
  load.AwaitProgress();
  int killed = 0;
  for (int i = 0; i < 3 && killed == 0; ++i) {
    if (etcd_.Control({"endpoint", "status"}, i).find("true") ==
        std::string::npos) {
      continue;
    }
    etcd_.member(i).Signal(SIGKILL);
    etcd_.member(i).Wait();
    ++killed;
  }
  ASSERT_EQ(killed, 1);
  load.AwaitProgress();
  ExpectNobodyDied();
}

TEST_F(Failover, HoldsWhileAllOfEtcdIsAway) {
  const Load load(options_);
  for (int i = 0; i < 3; ++i) etcd_.member(i).Pause();
  first().process().Await("no longer leads");
  for (int i = 0; i < 3; ++i) etcd_.member(i).Signal(SIGCONT);
  load.AwaitProgress();
  ExpectNobodyDied();
}

TEST_F(Failover, LargeValuesSurviveAndOldOnesAreCompacted) {
  options_.size = 1;
  const Worker worker = Worker::Join(options_).value();
  const std::string large(5 << 20, 'x');
  for (int i = 0; i < 6; ++i) {
    ASSERT_OK(worker.store().Set("k", StrCat(large, i)));
  }
  PollUntil([&] {
    return etcd_.Control({"get", "/muster/leader", "--rev=10"})
        .contains("compacted");
  });
  first().Stop(SIGKILL);
  EXPECT_TRUE(worker.store().Get("k").value() == StrCat(large, 5));
  PollUntil([&] {
    return etcd_.Control({"get", "--prefix", "/muster"}).size() <
           2 * large.size();
  });
}

TEST(Etcd, ANewerStateIsRefused) {
  const Etcd etcd(1);
  etcd.Control({"put", "/muster/journal/format", "2"});
  Process daemon({kMuster, "serve", "--insecure", "--listen=127.0.0.1:0",
                  "--etcd", etcd.endpoints()});
  EXPECT_EQ(daemon.Wait(), 1);
  EXPECT_THAT(daemon.output(), HasSubstr("has format 2"));
  EXPECT_EQ(etcd.Control({"get", "--prefix", "/"}),
            "/muster/journal/format\n2\n");
}

TEST(Etcd, ADaemonThatTheLeadersWorkersWouldRefuseDoesNotStart) {
  const Etcd etcd(1);
  const Daemon leader({"--etcd", etcd.endpoints()});
  Process other(
      {kMuster, "serve", "--listen=127.0.0.1:0", "--etcd", etcd.endpoints()},
      {{"XDG_CONFIG_HOME", NewFolder()}});
  EXPECT_EQ(other.Wait(), 1);
  EXPECT_THAT(other.output(),
              AllOf(HasSubstr(leader.address() + " has another credential"),
                    Not(HasSubstr("listening"))));
}

TEST(Etcd, IsReachedOverMutualTls) {
  const std::string host = OwnLoopback();
  const std::string ca = NewFolder() + "/ca.pem";
  const std::string pem = ca + ".issued";
  ASSERT_EQ(Process({kMuster, "credential", "new", "--ca", ca}).Wait(), 0);
  ASSERT_EQ(Process({kMuster, "credential", "issue", host, "--daemon", "--ca",
                     ca, "--out", pem})
                .Wait(),
            0);
  const std::string root = ca + ".root";
  std::ofstream(root) << transport::ReadCredential(ca).value().roots;
  const Etcd etcd(1, "https",
                  {"--cert-file", pem, "--key-file", pem, "--client-cert-auth",
                   "--trusted-ca-file", root},
                  host);
  Daemon stranger({"--etcd", etcd.endpoints(), "--etcd-ca", root});
  EXPECT_THAT(stranger.process().output(), HasSubstr("--etcd-cert"));
  const Daemon daemon({"--etcd", etcd.endpoints(), "--etcd-ca", root,
                       "--etcd-cert", pem, "--etcd-key", pem});
  EXPECT_OK(Worker::Join(daemon.Options(1)).value().store().Set("k", "v"));
}

}  // namespace
}  // namespace muster::testing
