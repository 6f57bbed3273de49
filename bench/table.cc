// Nanoseconds a look-up in the backend table's structure, and behind a shared
// mutex, with two readers: alone, and with a writer that never rests.
#include <atomic>
#include <chrono>
#include <iostream>
#include <map>
#include <shared_mutex>
#include <string>
#include <thread>

#include "comm/left_right.h"

namespace {

using Table = std::map<std::string, int>;

class Locked {
 public:
  explicit Locked(Table table) : table_(std::move(table)) {}
  int Read(const auto& read) const {
    const std::shared_lock lock(mutex_);
    return read(table_);
  }
  void Write(const auto& change) {
    const std::scoped_lock lock(mutex_);
    change(table_);
  }

 private:
  mutable std::shared_mutex mutex_;
  Table table_;
};

template <typename Guarded>
void Time(const char* name, bool with_writer) {
  constexpr int kLookUps = 5'000'000;
  Guarded table(Table{{"builtin", 1}, {"gloo", 1}, {"mpi", 1}});
  const std::jthread writer([&](const std::stop_token& stop) {
    while (with_writer && !stop.stop_requested()) {
      table.Write([](Table& t) {
        return t.erase("own") > 0 || t.emplace("own", 1).second;
      });
    }
  });
  std::atomic<int> found = 0;
  const auto read = [&, key = std::string("gloo")] {
    int sum = 0;
    for (int i = 0; i < kLookUps; ++i) {
      sum += table.Read([&](const Table& t) { return t.at(key); });
    }
    found += sum;
  };
  const auto start = std::chrono::steady_clock::now();
  {
    const std::jthread other(read);
    read();
  }
  const std::chrono::duration<double, std::nano> took =
      std::chrono::steady_clock::now() - start;
  std::cout << name << (with_writer ? "_writer " : " ")
            << 2 * took.count() / found << "\n";
}

}  // namespace

int main() {
  for (const bool with_writer : {false, true}) {
    Time<muster::internal::LeftRight<Table>>("muster", with_writer);
    Time<Locked>("mutex", with_writer);
  }
}
