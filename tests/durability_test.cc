// A daemon with its journal in SQLite. KILLS sets the number of restarts.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/core/coordinator.h"
#include "server/journal/journal.h"
#include "server/journal/sqlite.h"
#include "tests/support/cluster.h"
#include "tests/support/load.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;
using absl::StrCat;

std::map<std::string, std::string> FilesIn(const std::string& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    files[entry.path().filename()] = ReadFile(entry.path());
  }
  return files;
}

size_t BytesIn(const std::string& folder) {
  size_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder)) {
    bytes += entry.file_size();
  }
  return bytes;
}

class Durable : public ::testing::Test {
 protected:
  Daemon Start(const Command& flags = {}) const {
    return Daemon(Join({"--state", state_}, flags), OwnLoopback() + ":0");
  }

  void ExpectRefused(const std::string& pattern) const {
    const auto before = FilesIn(state_);
    Process daemon({kMuster, "serve", "--insecure", "--listen=127.0.0.1:0",
                    "--state", state_});
    EXPECT_EQ(daemon.Wait(), 1);
    EXPECT_THAT(daemon.output(), AllOf(::testing::ContainsRegex(pattern),
                                       Not(HasSubstr("listening"))));
    EXPECT_TRUE(FilesIn(state_) == before) << "the files have changed";
  }

  const std::string state_ = NewFolder() + "/state";
};

TEST(Restart, LosesAndRepeatsNothingUnderLoad) {
  const std::string kills = wire::GetEnv("KILLS");
  Daemon daemon({}, OwnLoopback() + ":0");
  const Load load(daemon.Options(4));
  std::minstd_rand random(1);
  for (int left = kills.empty() ? 20 : std::stoi(kills);
       left > 0 && !HasFailure(); --left) {
    // Some of the kills fall amid the reconnections, and some amid snapshots.
    if (left % 4 != 0) load.AwaitProgress();
    load.worker().job_store().SetAsync("ballast",
                                       std::string(random() % 3'000'000, 'x'));
    absl::SleepFor(absl::Microseconds(random() % 30'000));
    daemon.Stop(left % 10 == 0 ? SIGTERM : SIGKILL);
    daemon.Start();
  }
  load.AwaitProgress();
  daemon.AwaitStatus("generation 1, 4 ranks");
}

TEST_F(Durable, WaitsInFlightCompleteOnceAndCollectivesRunMeanwhile) {
  if (!HasBackend("gloo")) GTEST_SKIP() << "built without Gloo";
  Daemon daemon = Start();
  const std::vector<Worker> workers = JoinAll(daemon.Options(2));
  std::vector<std::optional<Communicator>> comms(2);
  InParallel(2, [&](int rank) {
    comms[rank] = Communicator::Create(workers[rank].world(), "gloo").value();
  });
  const Watcher watcher = workers[0].store().Watch("w").value();
  const auto gather = workers[0].world().AllGatherAsync("a");
  const auto pop = workers[0].store().PopAsync("queue");
  ASSERT_OK(workers[0].store().Set("w1", "x"));
  for (const int signal : {SIGTERM, SIGKILL}) {
    EXPECT_EQ(daemon.Stop(signal), signal == SIGTERM ? 0 : -SIGKILL);
    InParallel(2, [&](int rank) {
      std::vector<int> data = {rank + 1};
      EXPECT_OK(comms[rank].value().AllReduce(data, ReduceOp::kSum).Wait());
      EXPECT_EQ(data[0], 3);
    });
    daemon.Start();
  }
  EXPECT_THAT(workers[1].world().AllGather("b").value(), ElementsAre("a", "b"));
  EXPECT_THAT(gather.Get().value(), ElementsAre("a", "b"));
  for (const char* item : {"1", "2"}) {
    ASSERT_OK(workers[1].store().Push("queue", item));
  }
  EXPECT_EQ(pop.Get().value(), "1");
  EXPECT_EQ(workers[1].store().QueueSize("queue").value(), 1);
  EXPECT_THAT(watcher.Next().value(), ElementsAre(Change{"w1", "x"}));
}

TEST_F(Durable, AClientSaysSoIfTheStateIsGone) {
  Daemon daemon = Start();
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  daemon.Stop(SIGKILL);
  fs::remove_all(state_);
  daemon.Start();
  EXPECT_THAT(worker.store().Add("n", 1),
              Fails(StatusCode::kDataLoss, "does not know"));
}

TEST_F(Durable, AClientSaysSoIfTheStateIsAnOldCopy) {
  Daemon daemon = Start();
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  fs::copy(state_, state_ + ".old");
  ASSERT_OK(worker.store().Add("n", 1));
  daemon.Stop(SIGKILL);
  fs::remove_all(state_);
  fs::rename(state_ + ".old", state_);
  daemon.Start();
  EXPECT_THAT(worker.store().Add("n", 1),
              Fails(StatusCode::kDataLoss, "old copy"));
}

TEST_F(Durable, HeartbeatsAndReadsAreNotWritten) {
  const Daemon daemon = Start({"--heartbeat=20ms"});
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  ASSERT_OK(worker.store().Set("k", "v"));
  const auto before = FilesIn(state_);
  for (int i = 0; i < 100; ++i) ASSERT_OK(worker.store().Get("k"));
  EXPECT_THAT(worker.store().Get("never", absl::Milliseconds(500)),
              Fails(StatusCode::kDeadlineExceeded, "never"));
  EXPECT_TRUE(FilesIn(state_) == before);
}

TEST_F(Durable, TheFilesStayBoundedAndPrivate) {
  Daemon daemon = Start();
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  for (int i = 0; i < 200; ++i) {
    ASSERT_OK(worker.store().Set("k", StrCat(std::string(1 << 20, 'x'), i)));
    ASSERT_LT(BytesIn(state_), 40 << 20);
  }
  for (const auto& entry : fs::directory_iterator(state_)) {
    EXPECT_EQ(entry.status().permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
  }
  daemon.Stop(SIGKILL);
  daemon.Start();
  EXPECT_TRUE(worker.store().Get("k").value().ends_with("x199"));
}

TEST_F(Durable, ALockedStateIsRefused) {
  const Daemon first = Start();
  ExpectRefused("in use by another process");
}

TEST_F(Durable, ANewerStateIsRefused) {
  ASSERT_OK(
      server::OpenSqlite(state_).value()->Commit({.puts = {{"format", "2"}}}));
  ExpectRefused("has format 2, from a later release");
}

TEST_F(Durable, ADamagedStateIsRefused) {
  const std::string path = state_ + "/journal.db";
  Daemon daemon = Start();
  ASSERT_OK(Worker::Join(daemon.Options(1))
                .value()
                .job_store()
                .Set("k", "a value to spoil"));
  daemon.Stop(SIGTERM);
  const std::string whole = ReadFile(path);
  std::string spoilt = whole;
  spoilt[whole.rfind("to spoil")] = 'T';
  for (const std::string& bytes :
       {spoilt, whole.substr(0, whole.size() - 4096), std::string(),
        std::string("some other file")}) {
    std::ofstream(path, std::ios::binary) << bytes;
    ExpectRefused("state in .* is damaged");
  }
  std::ofstream(path, std::ios::binary) << whole;
  daemon.Start();
  ASSERT_OK(Worker::Join(daemon.Options(1)));
  daemon.Stop(SIGKILL);
  std::fstream(path + "-wal").seekp(100) << "spoilt";
  ExpectRefused("commits are gone");
  fs::remove(path);
  ExpectRefused("journal.db is missing");
}

TEST_F(Durable, AFullDiskStopsTheDaemonAndLosesNothingAcknowledged) {
  fs::create_directory(state_);
  Process disk({"unshare", "--user", "--map-root-user", "--mount", "sh", "-c",
                "mount -t tmpfs -o size=1m none $0 && echo mounted && exec "
                "sleep 600 || echo not mounted",
                state_});
  disk.Await("mounted");
  if (!disk.output().starts_with("mounted")) {
    GTEST_SKIP() << "nothing can be mounted here";
  }
  const Command inside = {"nsenter",
                          StrCat("--target=", disk.pid()),
                          "--user",
                          "--mount",
                          "--preserve-credentials",
                          "--wd=" + fs::current_path().string()};
  Daemon daemon({"--state", state_}, OwnLoopback() + ":0", inside);
  const Worker worker = Worker::Join(daemon.Options(1)).value();
  const std::string part(10'000, 'x');
  std::jthread writer([&] {
    for (int i = 1; i <= 300; ++i) {
      ASSERT_EQ(worker.store().Append("k", part).value(), i * part.size());
    }
  });
  EXPECT_EQ(daemon.process().Wait(), 1);
  EXPECT_THAT(daemon.process().output(), HasSubstr("No space left on device"));
  ASSERT_EQ(Process(Join(inside, {"mount", "--options-mode=ignore", "-o",
                                  "remount,size=64m", state_}))
                .Wait(),
            0);
  daemon.Start();
}

// What every later release must find in a sample.
void ExpectSample(const std::string& folder) {
  const Daemon daemon(Join(Impatient(), {"--state", folder}));
  daemon.AwaitStatus("generation 1, 2 ranks on 1 host, step 7");
  daemon.AwaitStatus("empty");
  const std::vector<Worker> workers = JoinAll(daemon.Options(2));
  EXPECT_EQ(workers[0].placement().generation, 2);
  EXPECT_EQ(workers[0].placement().committed_step, 7);
  const Store store = workers[0].job_store();
  EXPECT_THAT(store.List().value(), ElementsAre("count", "log"));
  EXPECT_EQ(store.Get("count").value(), "4");
  EXPECT_EQ(store.Get("log").value(), std::string(4000, 'x'));
  EXPECT_EQ(store.QueueSize("queue").value(), 4);
  EXPECT_EQ(store.Pop("queue").value(), std::string("\0\xff", 2));
}

// With REWRITE set, it leaves the sample in that folder.
TEST_F(Durable, WritesASampleWithASnapshotAndALog) {
  const std::string sample =
      wire::GetEnv("REWRITE").empty() ? NewFolder() : wire::GetEnv("REWRITE");
  Daemon daemon = Start();
  JoinOptions options = daemon.Options(2);
  options.host = "host";
  std::vector<Worker> workers = JoinAll(options);
  std::vector<std::vector<std::pair<Group, Watcher>>> handles(2);
  for (const int step : {6, 7}) {
    InParallel(2, [&](int rank) {
      const Store store = workers[rank].job_store();
      handles[rank].emplace_back(workers[rank].world().Split(0).value().value(),
                                 store.Watch("c").value());
      EXPECT_OK(workers[rank].Step(step));
      EXPECT_OK(store.Add("count", 1));
      EXPECT_OK(store.Append("log", std::string(1000, 'x')));
      EXPECT_OK(store.Push("queue", std::string("\0\xff", 2)));
      EXPECT_OK(store.Set(StrCat("mine ", rank), "", Lifetime::kEphemeral));
    });
    daemon.Stop(SIGTERM);
    if (step == 6) {
      const auto storage = server::OpenSqlite(state_).value();
      server::Journal journal(*storage, {.piece = 1000});
      journal.BeginSnapshot(
          core::Coordinator({}, journal.Open().value()).Snapshot());
      while (journal.HasChores()) ASSERT_OK(journal.Append({}));
    } else {
      fs::copy(state_, sample);
    }
    daemon.Start();
  }
  const std::string copy = NewFolder();
  fs::copy(sample, copy);
  ExpectSample(copy);
}

TEST_F(Durable, OpensTheSampleOfEveryFormat) {
  for (int format = 1; format <= server::Journal::kFormat; ++format) {
    const std::string copy = NewFolder();
    std::ofstream(copy + "/journal.db", std::ios::binary)
        << ReadFile(StrCat("tests/samples/format", format, "/journal.db"));
    ExpectSample(copy);
  }
}

}  // namespace
}  // namespace muster::testing
