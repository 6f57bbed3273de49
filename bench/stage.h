// Runs many ranks as threads, and times their phases. It needs only the
// standard library, as the peers' clients use it too.
#ifndef MUSTER_BENCH_STAGE_H_
#define MUSTER_BENCH_STAGE_H_

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

namespace muster::bench {

inline double Seconds(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) std::abort();
  return time.tv_sec + time.tv_nsec * 1e-9;
}

// Recent kernels size a process's futex table by its cores, not its threads.
inline void WidenFutexTable() {
  constexpr int kFutexHash = 78;
  prctl(kFutexHash, /*set slots*/ 1, 1 << 14, 0, 0);
}

// Prints NAME_ms, and NAME_cpu_us of the server for each rank, for each phase.
class Stopwatch {
 public:
  Stopwatch(pid_t server, int size) : size_(size) {
    if (clock_getcpuclockid(server, &cpu_clock_) != 0) std::abort();
  }

  // Ends a phase that did its work `times` over. One with no name is not shown.
  void Lap(const char* name = nullptr, int times = 1) {
    const double wall = Seconds();
    const double cpu = Seconds(cpu_clock_);
    if (name != nullptr) {
      std::printf("%s_ms %g\n%s_cpu_us %g\n", name,
                  (wall - wall_) * 1e3 / times, name,
                  (cpu - cpu_) * 1e6 / times / size_);
      std::fflush(stdout);
    }
    wall_ = wall;
    cpu_ = cpu;
  }

 private:
  int size_;
  clockid_t cpu_clock_{};
  double wall_ = 0;
  double cpu_ = 0;
};

class Stage {
 public:
  // Runs `host(stage, first rank, count)` on a thread for each `per_host`
  // ranks, in several processes so that each has descriptors enough. Returns
  // whether all ended well. `host` calls Ranks.
  static bool Run(pid_t server, int size, int per_host, const auto& host) {
    void* shared = mmap(nullptr, sizeof(Stage), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    Stage& stage = *new (shared) Stage(server, size);
    const int per_process = 1024 / per_host * per_host;
    for (int first = 0; first < size; first += per_process) {
      if (fork() != 0) continue;
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      WidenFutexTable();
      const int end = std::min(size, first + per_process);
      std::vector<std::jthread> hosts;
      for (int rank = first; rank < end; rank += per_host) {
        hosts.emplace_back(
            [&, rank] { host(stage, rank, std::min(per_host, end - rank)); });
      }
      hosts.clear();
      _exit(0);
    }
    for (int status = 0; wait(&status) > 0;) {
      if (status != 0) return false;
    }
    return true;
  }

  // Runs `body` for each rank, the first on this thread.
  static void Ranks(int first, int count, const auto& body) {
    std::vector<std::jthread> others;
    for (int rank = first + 1; rank < first + count; ++rank) {
      others.emplace_back(body, rank);
    }
    body(first);
  }

  // All ranks call it. The last to do so ends the phase, as in Stopwatch::Lap.
  void Lap(const char* name = nullptr, int times = 1) {
    if (++arrivals_ % size_ == 0) stopwatch_.Lap(name, times);
    pthread_barrier_wait(&barrier_);
  }

  // Times `work(0)` to `work(times - 1)`.
  void Repeat(const char* name, int times, const auto& work) {
    for (int i = 0; i < times; ++i) work(i);
    Lap(name, times);
  }

 private:
  Stage(pid_t server, int size) : size_(size), stopwatch_(server, size) {
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&barrier_, &attributes, size);
  }

  const int size_;
  Stopwatch stopwatch_;
  std::atomic<int> arrivals_ = 0;
  pthread_barrier_t barrier_{};
};

// What both sides of a comparison do.
inline constexpr size_t kIdBytes = 128;
inline constexpr size_t kPartBytes = 64;
inline constexpr size_t kLargeBytes = size_t{1} << 20;
inline int BarrierRounds(int size) {
  return std::clamp(40'000 / size, 10, 1000);
}
inline int PayloadRounds(int size) { return std::clamp(4096 / size, 1, 50); }

// Prints the median of `call`, in microseconds.
void PrintMedian(const char* name, const auto& call) {
  std::vector<double> times(30'000);
  for (double& time : times) {
    const double start = Seconds();
    call();
    time = Seconds() - start;
  }
  std::ranges::sort(times);
  std::printf("%s %g\n", name, times[times.size() / 2] * 1e6);
}

}  // namespace muster::bench

#endif  // MUSTER_BENCH_STAGE_H_
