#ifndef MUSTER_TESTS_SUPPORT_LOAD_H_
#define MUSTER_TESTS_SUPPORT_LOAD_H_

#include <atomic>
#include <thread>
#include <vector>

#include "muster/muster.h"

namespace muster::testing {

// A job whose workers count, append and pass rounds without a rest. The test
// fails if one sees an error, or if at the end a write is lost or repeated.
class Load {
 public:
  explicit Load(const JoinOptions& options);
  ~Load();

  // Blocks until all have made a whole turn that began after the call.
  void AwaitProgress() const;

  const Worker& worker() const { return workers_.front(); }

 private:
  void Work(int rank);

  std::vector<Worker> workers_;
  std::atomic<int> turns_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace muster::testing

#endif  // MUSTER_TESTS_SUPPORT_LOAD_H_
