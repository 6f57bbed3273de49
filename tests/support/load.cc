#include "tests/support/load.h"

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"

namespace muster::testing {

using absl::StrCat;

Load::Load(const JoinOptions& options) : workers_(JoinAll(options)) {
  for (int rank = 0; rank < options.size; ++rank) {
    threads_.emplace_back(&Load::Work, this, rank);
  }
}

Load::~Load() {
  stopping_ = true;
  threads_.clear();
}

void Load::AwaitProgress() const {
  const int before = turns_;
  PollUntil(
      [&] { return turns_ >= before + 2 || ::testing::Test::HasFailure(); });
}

void Load::Work(int rank) {
  const Group world = workers_[rank].world();
  const Store store = world.store();
  const int size = world.size();
  std::string log;
  for (int turn = 0;; ++turn) {
    const auto appended =
        store.AppendAsync(StrCat("log ", rank), StrCat(turn, " "));
    absl::StrAppend(&log, turn, " ");
    const absl::StatusOr<int64_t> sum = store.Add("count", 1);
    ASSERT_OK(sum);
    ASSERT_OK(appended.Get());
    ASSERT_EQ(*appended.Get(), log.size());
    ASSERT_GT(*sum, turn * size);
    ASSERT_LE(*sum, (turn + 1) * size);
    ASSERT_OK(world.Barrier());
    const auto word = world.Broadcast(stopping_ ? "stop" : StrCat(turn), 0);
    ASSERT_OK(word);
    if (rank == 0) ++turns_;
    if (*word == StrCat(turn)) continue;
    EXPECT_EQ(*word, "stop");
    EXPECT_EQ(store.Get("count").value(), StrCat((turn + 1) * size));
    EXPECT_EQ(store.Get(StrCat("log ", rank)).value(), log);
    EXPECT_OK(world.status());
    return;
  }
}

}  // namespace muster::testing
