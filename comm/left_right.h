#ifndef MUSTER_COMM_LEFT_RIGHT_H_
#define MUSTER_COMM_LEFT_RIGHT_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <thread>

namespace muster::internal {

// A value whose readers never wait and never retry. It is kept twice: readers
// use one copy while a writer changes the other. Thread-safe.
template <typename T>
class LeftRight {
 public:
  explicit LeftRight(const T& value = {}) : copies_{value, value} {}

  // Returns read(value). The result must not refer to the value.
  auto Read(const auto& read) const {
    struct Visit {
      std::atomic<int>& readers;
      ~Visit() { --readers; }
    };
    const Visit visit{shards_[ThisShard()].readers[epoch_]};
    ++visit.readers;
    return read(copies_[readable_]);
  }

  // Calls `change` on each copy, so it must do the same both times. Waits for
  // other writers, and for readers that began earlier.
  auto Write(const auto& change) {
    const std::scoped_lock lock(writer_);
    const int old = readable_;
    change(copies_[1 - old]);
    readable_ = 1 - old;
    // A reader of the old copy may be counted in either epoch. New readers go
    // to the one that is not being drained, so they cannot starve the writer.
    const int epoch = epoch_;
    Drain(1 - epoch);
    epoch_ = 1 - epoch;
    Drain(epoch);
    return change(copies_[old]);
  }

 private:
  static constexpr size_t kShards = 16;
  static constexpr size_t kCacheLine = 64;

  struct alignas(kCacheLine) Shard {
    std::array<std::atomic<int>, 2> readers{};
  };

  static size_t ThisShard() {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t kShard = threads++ % kShards;
    return kShard;
  }

  void Drain(int epoch) {
    for (const Shard& shard : shards_) {
      while (shard.readers[epoch] != 0) std::this_thread::yield();
    }
  }

  mutable std::array<Shard, kShards> shards_;
  std::array<T, 2> copies_;
  std::mutex writer_;
  std::atomic<int> readable_ = 0;
  std::atomic<int> epoch_ = 0;
};

}  // namespace muster::internal

#endif  // MUSTER_COMM_LEFT_RIGHT_H_
