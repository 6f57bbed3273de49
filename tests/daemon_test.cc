// `muster serve`, credentials, and what happens to the links between them.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

TEST(Serve, RefusesAPortThatIsInUse) {
  const Daemon first;
  for (const std::string& address :
       {first.address(), absl::StrCat("localhost:", first.port())}) {
    Process second({kMuster, "serve", "--listen", address},
                   first.Environment());
    EXPECT_EQ(second.Wait(), 1);
    EXPECT_THAT(second.output(),
                HasSubstr(address + ": Address already in use"));
  }
}

TEST(Serve, ListensOnlyWhereItWasAsked) {
  const Daemon daemon;
  Process sockets({"ss", "-Hltn", absl::StrCat("sport = :", daemon.port())});
  EXPECT_EQ(sockets.Wait(), 0);
  EXPECT_THAT(sockets.output(),
              ::testing::MatchesRegex("LISTEN[^\n]*127.0.0.1[^\n]*\n"));
}

TEST(Serve, WithNoStateStopsOnSigtermAndEndsWaitsWithTheReason) {
  Daemon daemon({"--state=none"});
  const std::vector<Worker> workers = JoinAll(daemon.Options(2));
  const auto barrier = workers[0].world().BarrierAsync();
  ASSERT_OK(workers[0].store().Count());
  daemon.process().Signal(SIGTERM);
  EXPECT_EQ(daemon.process().Wait(), 0);
  EXPECT_THAT(barrier.Get(), Fails(StatusCode::kUnavailable, "was stopped"));
}

TEST(Serve, TakesAThousandClientsAtOnce) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  const Daemon daemon({"--silence-timeout=60s", "--heartbeat=5s"});
  std::vector<Worker> workers = JoinAll(daemon.Options(1000));
  InParallel(1000, [&](int rank) {
    EXPECT_OK(workers[rank].world().Barrier());
    EXPECT_OK(workers[rank].Leave());
  });
  daemon.AwaitStatus("no jobs");
}

TEST(Serve, SpeaksToAClientMadeOfGeneratedStubs) {
  const Daemon daemon;
  Process python(
      {wire::GetEnv("PYTHON"), "tests/stub_client.py", daemon.address()},
      Merge(daemon.Environment(), {{"PYTHONPATH", "proto"}}));
  JoinOptions options = daemon.Options(3);
  InParallel(2, [&](int) {
    EXPECT_OK(Worker::Join(options).value().world().Barrier());
  });
  EXPECT_EQ(python.Wait(), 0);
  EXPECT_THAT(python.output(),
              AllOf(HasSubstr("passed the barrier in a job of 3"),
                    HasSubstr("health: serving"),
                    HasSubstr("reflection: lists the service"),
                    HasSubstr("without a certificate: UNAVAILABLE"),
                    HasSubstr("malformed frame: the frame is not a valid")));
}

TEST(Credential, IsCreatedOnceAndPrivateWhenManyStartTogether) {
  const std::string home = NewFolder();
  const Variables variables = {{"HOME", home}, {"XDG_CONFIG_HOME", ""}};
  std::list<Process> daemons;
  for (int i = 0; i < 8; ++i) {
    daemons.emplace_back(Command{kMuster, "serve", "--listen", "127.0.0.1:0"},
                         variables);
  }
  const std::string path = home + "/.config/muster/credential.pem";
  for (Process& daemon : daemons) {
    EXPECT_OK(Worker::Join({.coordinator = daemon.Await("listening on "),
                            .job = "j",
                            .size = 1,
                            .credential = path}));
  }
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path).permissions(),
            perms::owner_read | perms::owner_write);

  const std::string before = ReadFile(path);
  EXPECT_EQ(Process({kMuster, "credential", "new"}, variables).Wait(), 1);
  EXPECT_EQ(ReadFile(path), before);
  std::filesystem::permissions(path, perms::others_read,
                               std::filesystem::perm_options::add);
  EXPECT_THAT(
      Worker::Join(
          {.coordinator = "127.0.0.1:1", .job = "j", .credential = path}),
      Fails(StatusCode::kPermissionDenied, "chmod 600"));
}

TEST(Credential, MayBeGivenAsItsContentsHoweverLinesEnd) {
  const Daemon daemon;
  JoinOptions options = daemon.Options(1);
  const std::string pem = ReadFile(options.credential);
  for (const char* line_end : {"\n", "\r\n", "\\n"}) {
    options.credential = absl::StrReplaceAll(pem, {{"\n", line_end}});
    EXPECT_OK(Worker::Join(options));
  }
  options.credential = pem.substr(0, pem.size() - 60);
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kInvalidArgument, "copy the whole file"));
}

TEST(Credential, TheWrongOneIsToldWhatToCopy) {
  const Daemon daemon;
  JoinOptions options = daemon.Options(1);
  options.credential = NewFolder() + "/other.pem";
  ASSERT_EQ(Process({kMuster, "credential", "new", options.credential}).Wait(),
            0);
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kUnauthenticated, "other.pem.*copy"));
}

TEST(Credential, InsecureMustBeSaidAtBothEnds) {
  const Daemon open({"--insecure"});
  JoinOptions options = open.Options(1);
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kUnauthenticated, "--insecure"));
  options.insecure = true;
  EXPECT_OK(Worker::Join(options));

  const Daemon closed;
  options.coordinator = closed.address();
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kUnauthenticated, "--insecure"));
}

TEST(Link, IgnoresProxyVariables) {
  const Daemon daemon;
  const Proxy trap(daemon.port());
  const std::string url = "http://" + trap.address();
  Process check({kMusterCheck, "--backend=builtin"},
                Merge(daemon.Environment(1), {{"http_proxy", url},
                                              {"https_proxy", url},
                                              {"grpc_proxy", url},
                                              {"no_proxy", ""}}));
  EXPECT_EQ(check.Wait(), 0);
  EXPECT_EQ(trap.connections(), 0);
}

TEST(Link, AJoinNamesAnUnreachableCoordinatorAndTakesALateOne) {
  const Daemon daemon;
  Proxy proxy(daemon.port());
  proxy.Refuse(true);
  JoinOptions options = daemon.Options(1);
  options.coordinator = proxy.address();
  std::jthread patient([options] { EXPECT_OK(Worker::Join(options)); });
  options.job = "other";
  options.timeout = absl::Milliseconds(300);
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kUnavailable,
                    "cannot reach the coordinator at " + proxy.address()));
  PollUntil([&] { return proxy.connections() > 12; });
  proxy.Refuse(false);
}

TEST(Link, StaysWithTheAddressThatAnswered) {
  const Daemon daemon;
  const Daemon other;
  Proxy proxy(daemon.port());
  const Proxy second(other.port());
  JoinOptions options = daemon.Options(1);
  options.coordinator = proxy.address() + "," + second.address();
  const Worker worker = Worker::Join(options).value();
  proxy.Cut();
  EXPECT_OK(worker.world().Barrier());
  EXPECT_EQ(second.connections(), 0);
}

TEST(Link, AHandshakeOutlivesTheDialThatBeganIt) {
  Daemon daemon;
  const Proxy proxy(daemon.port());
  JoinOptions options = daemon.Options(1);
  options.coordinator = proxy.address();
  // The first complaint comes after the second dial.
  options.log = [&](std::string_view line) {
    if (line.ends_with("still trying")) daemon.process().Signal(SIGCONT);
  };
  daemon.process().Pause();
  EXPECT_OK(Worker::Join(options));
  EXPECT_EQ(proxy.connections(), 1);
}

TEST(Link, AnAddressThatIsSilentDoesNotKeepWorkersFromARestartedDaemon) {
  Daemon daemon({"--silence-timeout=6s"}, OwnLoopback() + ":0");
  Daemon silent;
  silent.process().Pause();
  JoinOptions options = daemon.Options(1);
  options.coordinator = daemon.address() + "," + silent.address();
  std::atomic<int> complaints = 0;
  options.log = [&](std::string_view line) {
    complaints += line.ends_with("still trying") ? 1 : 0;
  };
  const Worker worker = Worker::Join(options).value();
  daemon.Stop(SIGKILL);
  // Were patience to grow with each failure, it would pass the timeout by now.
  PollUntil([&] { return complaints >= 5; });
  daemon.Start();
  EXPECT_OK(worker.world().Barrier());
}

// A MiB takes six heartbeats, and the larger value is more than a relay or the
// daemon buffers.
TEST(Link, LargeValuesCrossASlowLinkThatIsNeverTakenForDead) {
  const Daemon daemon({"--heartbeat=300ms", "--silence-timeout=3s"});
  InParallel(2, [&](int relayed) {
    Proxy proxy(daemon.port());
    proxy.Throttle(512 << 10);
    JoinOptions options = daemon.Options(1, absl::StrCat("job", relayed));
    options.coordinator = proxy.address();
    std::shared_ptr<void> relay;
    if (relayed == 1) {
      relay = StartRelay(options.coordinator, options.credential);
    }
    const Worker worker = Worker::Join(options).value();
    for (const size_t size : {1'000'000, 8'000'000}) {
      const std::string value(size, 'v');
      ASSERT_OK(worker.store().Set("key", value));
      const absl::StatusOr<std::string> read = worker.store().Get("key");
      ASSERT_OK(read);
      EXPECT_TRUE(*read == value);
    }
    EXPECT_OK(worker.world().Barrier());
    EXPECT_EQ(proxy.connections(), 1);
  });
}

TEST(Link, CallsInFlightTakeEffectOnceAcrossCuts) {
  const Daemon daemon({"--reopen-timeout=30s"});
  Proxy proxy(daemon.port());
  JoinOptions options = daemon.Options(2);
  options.coordinator = proxy.address();
  const std::vector<Worker> workers = JoinAll(options);
  const std::string large(3 << 20, 'x');
  InParallel(2, [&](int rank) {
    const Store store = workers[rank].store();
    for (int round = 1; round <= 20; ++round) {
      std::vector<Store::Async<int64_t>> adds;
      adds.reserve(100);
      for (int i = 0; i < 100; ++i) adds.push_back(store.AddAsync("n", 1));
      const auto broadcast = workers[rank].world().BroadcastAsync(large, 0);
      ASSERT_OK(adds[round].Get());
      if (round % 2 == rank) proxy.Cut();
      ASSERT_TRUE(broadcast.Get().value() == large);
      for (const auto& add : adds) ASSERT_OK(add.Get());
    }
    ASSERT_OK(workers[rank].world().Barrier());
    EXPECT_EQ(store.Get("n").value(), "4000");
  });
  EXPECT_GT(proxy.connections(), 10);
}

TEST(Link, ACallerThatCannotHearTheVerdictIsOutOfTheGeneration) {
  const Daemon daemon({"--reopen-timeout=50s"});
  Proxy proxy(daemon.port());
  std::vector<std::optional<Worker>> workers(2);
  InParallel(2, [&](int rank) {
    JoinOptions options = daemon.Options(2);
    options.rank = rank;
    if (rank == 1) options.coordinator = proxy.address();
    workers[rank] = Worker::Join(options).value();
  });
  const auto wait = workers[0].value().store().GetAsync("never");
  proxy.Refuse(true);
  proxy.Cut();
  const Group world = workers[1].value().world();
  EXPECT_THAT(world.Barrier(absl::Milliseconds(100)),
              Fails(StatusCode::kUnavailable, "unknown"));
  EXPECT_FALSE(world.status().ok());
  proxy.Refuse(false);
  EXPECT_THAT(wait.Get(), Fails(StatusCode::kAborted, "rank 1 .*unknown"));
}

}  // namespace
}  // namespace muster::testing
