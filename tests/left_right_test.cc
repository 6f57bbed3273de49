// The structure behind the backend table, built with ThreadSanitizer.
#include "comm/left_right.h"

#include <atomic>
#include <map>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace muster::internal {
namespace {

using Table = std::map<int, std::string>;

TEST(LeftRight, ReadersSeeWholeChangesInOrder) {
  LeftRight<Table> table(Table{{0, "0"}});
  std::atomic<int> writing = 2;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 2; ++i) {
    threads.emplace_back([&] {
      for (int n = 0; n < 500; ++n) {
        table.Write([](Table& t) {
          const int next = t.begin()->first + 1;
          t = {{next, std::to_string(next)}};
        });
      }
      --writing;
    });
    threads.emplace_back([&] {
      for (int last = 0; writing > 0; std::this_thread::yield()) {
        const auto [key, value] =
            table.Read([](const Table& t) { return *t.begin(); });
        ASSERT_EQ(value, std::to_string(key));
        ASSERT_GE(key, std::exchange(last, key));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(table.Read([](const Table& t) { return t.begin()->first; }), 1000);
}

TEST(LeftRight, AReaderDoesNotWaitForAWriterThatIsMidway) {
  LeftRight<int> number(1);
  std::counting_semaphore<2> inside(0);
  std::counting_semaphore<2> go_on(0);
  const std::jthread writer([&] {
    number.Write([&](int& value) {
      inside.release();
      go_on.acquire();
      value = 2;
    });
  });
  for (const int expected : {1, 2}) {
    inside.acquire();
    EXPECT_EQ(number.Read([](int value) { return value; }), expected);
    go_on.release();
  }
}

}  // namespace
}  // namespace muster::internal
