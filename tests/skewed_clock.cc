// For LD_PRELOAD. The wall clock reads an hour late, and each SIGURG steps it
// on by two hours.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

namespace {

constexpr int kHour = 3600;
std::atomic<int> skew = -kHour;
[[maybe_unused]] const auto kHandler = std::signal(SIGURG, [](int) {
  skew += 2 * kHour;
  [[maybe_unused]] const auto written = write(STDOUT_FILENO, "stepped\n", 8);
});

}  // namespace

extern "C" {
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

int clock_gettime(clockid_t clock, timespec* now) noexcept {
  const auto result = syscall(SYS_clock_gettime, clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += skew;
  return static_cast<int>(result);
}

time_t time(time_t* out) noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  if (out != nullptr) *out = now.tv_sec;
  return now.tv_sec;
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
}  // extern "C"
