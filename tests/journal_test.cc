// The journal's format, on storage in memory.
#include "server/journal/journal.h"

#include <random>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "server/server.h"
#include "tests/support/cluster.h"
#include "tests/support/memory_storage.h"

namespace muster::testing {
namespace {

using server::Journal;

constexpr Journal::Sizes kTiny{.piece = 100, .least_log = 500};

Journal::Records Named(const std::vector<std::string>& names) {
  Journal::Records records;
  for (const std::string& name : names) records.emplace_back().set_job(name);
  return records;
}

std::vector<std::string> NamesIn(const Journal::Records& records) {
  std::vector<std::string> names;
  for (const auto& record : records) names.push_back(record.job());
  return names;
}

TEST(Journal, KeepsEachBatchWholeOrNotAtAllThroughCrashes) {
  int snapshots = 0;
  for (int seed = 1; seed <= 100; ++seed) {
    std::minstd_rand random(seed);
    MemoryStorage storage;
    std::vector<std::string> told;
    std::vector<std::string> tried;
    for (int life = 0; life < 12; ++life) {
      storage.commits_left = 1 + static_cast<int>(random() % 30);
      Journal journal(storage, kTiny);
      const std::vector<std::string> found = NamesIn(journal.Open().value());
      ASSERT_TRUE(found == told || found == tried) << "seed " << seed;
      for (told = tried = found;; told = tried) {
        std::vector<std::string> batch(random() % 3);
        for (std::string& name : batch) {
          name.assign(1 + random() % (random() % 8 == 0 ? 900 : 20),
                      static_cast<char>('a' + random() % 26));
        }
        tried.append_range(batch);
        if (!journal.Append(Named(batch)).ok()) break;
        if (!journal.WantsSnapshot()) continue;
        journal.BeginSnapshot(Named(tried));
        ++snapshots;
      }
    }
  }
  EXPECT_GT(snapshots, 500);
}

TEST(Journal, RefusesAnyChangedByteOrMissingPiece) {
  MemoryStorage storage;
  Journal journal(storage, kTiny);
  ASSERT_OK(journal.Open());
  journal.BeginSnapshot(Named({std::string(250, 's')}));
  for (const char* name : {"a", "b", "c"}) {
    ASSERT_OK(journal.Append(Named({name})));
  }
  const MemoryStorage::Entries whole = storage.entries;
  ASSERT_EQ(whole.size(), 8);
  const auto expect_refused = [&] {
    const MemoryStorage::Entries before = storage.entries;
    EXPECT_THAT(journal.Open(), Fails(StatusCode::kDataLoss, "is damaged"));
    EXPECT_EQ(std::exchange(storage.entries, whole), before);
  };
  for (const auto& [key, value] : whole) {
    for (size_t i = 0; i < value.size(); ++i) {
      storage.entries[key][i] ^= 1;
      expect_refused();
    }
    if (key == "log/00000000000000000002") continue;  // It may never have been.
    storage.entries.erase(key);
    expect_refused();
  }
}

// Stalls its commits on request.
struct SlowStorage : MemoryStorage {
  absl::Status Commit(const Change& change) override {
    if (stall && !change.empty() && !stalled.HasBeenNotified()) {
      stalled.Notify();
      released.WaitForNotification();
    }
    return MemoryStorage::Commit(change);
  }
  std::atomic<bool> stall = false;
  absl::Notification stalled;
  absl::Notification released;
};

TEST(Journal, NobodyLearnsOfAWriteBeforeItIsCommitted) {
  auto owned = std::make_unique<SlowStorage>();
  SlowStorage& storage = *owned;
  const auto server =
      server::Server::Start(
          {.listen = {"127.0.0.1"},
           .storage = [&](const wire::Endpoint&) { return std::move(owned); }})
          .value();
  const std::vector<Worker> workers =
      JoinAll({.coordinator = server->endpoint().ToString(),
               .job = "j",
               .size = 2,
               .insecure = true});
  storage.stall = true;
  const auto write = workers[0].store().SetAsync("k", "v");
  storage.stalled.WaitForNotification();
  const auto read = workers[1].store().TryGetAsync("k");
  EXPECT_FALSE(read.WaitFor(absl::Milliseconds(300)));
  EXPECT_FALSE(write.ready());
  storage.released.Notify();
  EXPECT_OK(write.Get());
  EXPECT_EQ(read.Get().value(), "v");
}

}  // namespace
}  // namespace muster::testing
