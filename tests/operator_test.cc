// What operators see and do: the commands, the metrics and the page.

#include <regex>

#include "tests/support/cluster.h"
#include "tests/support/network.h"

namespace muster::testing {
namespace {

using ::testing::ContainsRegex;

std::string Output(const Command& command, const Variables& variables = {},
                   int status = 0) {
  Process process(command, variables);
  EXPECT_EQ(process.Wait(), status) << process.output();
  return process.output();
}

class Operator : public ::testing::Test {
 protected:
  std::string Run(const Command& arguments, int status = 0) const {
    return Output(Join({kMuster}, arguments), daemon_.Direct(), status);
  }
  std::string Url() {
    std::smatch match;
    const std::string log = daemon_.process().output();
    EXPECT_TRUE(
        std::regex_search(log, match, std::regex("http://127.0.0.1:[0-9]+/")))
        << log;
    return match.str();
  }
  std::string Fetch(const std::string& path, const Command& flags = {}) {
    return Output(Join({"curl", "-si", "--noproxy", "*", Url() + path}, flags));
  }

  Daemon daemon_{Join(Impatient(), {"--http=0"})};
};

TEST_F(Operator, StatusSaysWhoIsMissingAndWhatIsUnknown) {
  const std::vector<Worker> workers = JoinAll(daemon_.Options(3));
  EXPECT_THAT(
      Run({"status"}),
      AllOf(HasSubstr("running, generation 1, 3 ranks on 1 host"),
            HasSubstr("progress: unknown, as 3 of 3 ranks reported none")));
  const auto first = workers[0].world().BarrierAsync();
  const auto last = workers[2].world().BarrierAsync();
  EXPECT_THAT(daemon_.AwaitStatus("stuck"),
              ContainsRegex("behind: rank 1 .*waiting: ranks 0, 2 in Barrier.. "
                            "for .*; missing: rank 1 on host"));
  EXPECT_THAT(Run({"status", "job", "--json"}),
              HasSubstr(R"("state": "STATE_STUCK")"));
  ASSERT_OK(workers[1].world().Barrier());
  EXPECT_THAT(Run({"status", "job"}), Not(HasSubstr("\n  ")));
  EXPECT_THAT(Run({"status", "other"}, 1),
              HasSubstr("there is no job \"other\""));
}

TEST_F(Operator, EvictsCancelsAndWatches) {
  Process events({kMuster, "events", "job", "--watch"}, daemon_.Direct());
  Process status({kMuster, "status", "job", "--watch", "--json"},
                 daemon_.Direct());
  const std::vector<Worker> workers = JoinAll(daemon_.Options(3));
  events.Await("formed generation 1");
  const auto wait = workers[0].store().GetAsync("never");
  EXPECT_THAT(Run({"evict", "job", "--rank=1,7"}, 1), HasSubstr("has rank 7"));
  EXPECT_EQ(Run({"evict", "--rank", "1", "job"}), "members evicted: 1\n");
  EXPECT_THAT(wait.Get(), Fails(StatusCode::kAborted,
                                "rank 1 .* was evicted by an operator"));
  status.Await("STATE_RECOVERING");
  Run({"cancel", "job"});
  EXPECT_THAT(workers[2].job_store().Count(),
              Fails(StatusCode::kFailedPrecondition, "was cancelled"));
  for (const char* line :
       {"evicted rank 1", "failed: rank 1", "cancelled job", "has ended"}) {
    events.Await(line);
  }
  EXPECT_EQ(Run({"status"}), "no jobs\n");
}

TEST(Embedded, IsFoundAndCancelledWithNoAddress) {
  // A network of its own, with no other launcher or daemon to find.
  const std::unique_ptr<Hosts> hosts = Hosts::Create(1);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  // On one host; at the default address; and at the default port of another.
  for (const char* host : {"", "127.0.0.1", "10.77.0.1"}) {
    // One host needs no credential.
    const std::string home = *host == '\0' ? "" : NewFolder();
    const Command muster = Join(hosts->On(0), {"env", "HOME=" + home, kMuster});
    const Command where =
        *host == '\0'
            ? Command()
            : Command{"--nnodes=1:2", "--last-call=10ms", "--rdzv-endpoint",
                      host + std::string(":29450")};
    Process launcher(
        Join(Join(Join(muster, {"run"}), where),
             {"--job=j", "-n", "3", "sh", "-c", "echo up; exec sleep 600"}));
    launcher.Await("up");
    EXPECT_THAT(Output(Join(muster, {"status"})),
                AllOf(HasSubstr("1 launcher with 3 workers"),
                      HasSubstr("progress: unknown")))
        << host;
    Output(Join(muster, {"cancel", "j"}));
    EXPECT_EQ(launcher.Wait(), 1);
    EXPECT_THAT(launcher.output(), HasSubstr("was cancelled by an operator"));
  }
}

TEST(Commands, EachHasAnExampleAndAVersion) {
  for (const Command& command :
       std::vector<Command>{{kMuster},
                            {kMuster, "serve"},
                            {kMuster, "run"},
                            {kMuster, "status"},
                            {kMuster, "events"},
                            {kMuster, "drain"},
                            {kMuster, "evict"},
                            {kMuster, "cancel"},
                            {kMuster, "credential"},
                            {kMuster, "credential", "new"},
                            {kMuster, "credential", "issue"},
                            {kMusterCheck}}) {
    EXPECT_THAT(Output(Join(command, {"--help"})),
                HasSubstr("Example:\n  muster "));
    EXPECT_THAT(Output(Join(command, {"--version"})),
                ContainsRegex("^muster [0-9]+\\.[0-9]+\\.[0-9]+\n$"));
  }
}

constexpr char kAwkward[] =
    R"(<img src=x onerror="document.title='hit'"> & a+b \ 100%)";

TEST_F(Operator, ServesMetricsAndHealthAndNothingThatChanges) {
  const Worker worker = Worker::Join(daemon_.Options(1, kAwkward)).value();
  EXPECT_THAT(Fetch("healthz"),
              AllOf(HasSubstr("200 OK"), HasSubstr("leading")));
  EXPECT_THAT(
      Fetch("metrics"),
      AllOf(
          HasSubstr("muster_events_total{kind=\"formed\"} 1\n"),
          HasSubstr(
              R"(muster_job_ranks{name="<img src=x onerror=\"document.title='hit'\"> & a+b \\ 100%"} 1)")));
  EXPECT_THAT(Fetch("overview", {"-X", "DELETE"}), HasSubstr("404"));
  EXPECT_THAT(Fetch("overview", {"-H", "Host: example.com"}),
              AllOf(HasSubstr("403"), Not(HasSubstr("img"))));
}

TEST_F(Operator, ThePageDrawsAJobAndKeepsNamesText) {
  if (Process({"sh", "-c", "command -v chromium"}).Wait() != 0) {
    GTEST_SKIP() << "no Chromium";
  }
  const auto render = [&] {
    return Output({"chromium", "--headless", "--no-sandbox", "--disable-gpu",
                   "--log-level=3", "--disable-background-networking",
                   "--no-proxy-server",
                   "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                   "--user-data-dir=" + NewFolder(),
                   "--virtual-time-budget=900", "--dump-dom", Url()},
                  {{"TMPDIR", "/tmp"}});
  };
  JoinOptions options = daemon_.Options(3, kAwkward);
  options.host = "<b>host</b>";
  std::vector<Worker> workers = JoinAll(options);
  const auto barrier = workers[0].world().BarrierAsync();
  daemon_.AwaitStatus("stuck");
  EXPECT_THAT(
      render(),
      AllOf(HasSubstr("&lt;img src=x"), HasSubstr("<small>&lt;b&gt;host"),
            HasSubstr("<title>muster</title>"),
            Not(HasSubstr("<img src=\"x\"")),
            HasSubstr(R"(<b class="waiting" title="waiting">0</b>)"),
            HasSubstr("2 behind"), HasSubstr(">generation 1<")));
  ASSERT_OK(workers[2].Leave(absl::InternalError("<i>fire</i>")));
  EXPECT_THAT(render(),
              AllOf(HasSubstr("recovering after generation 1"),
                    HasSubstr(R"(<b class="dead" title="dead">2</b>)"),
                    HasSubstr("&lt;i&gt;fire")));
}

}  // namespace
}  // namespace muster::testing
