#include "tests/support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

constexpr std::chrono::seconds kPatience(60);

}  // namespace

Process::Process(const Command& command, const Variables& variables) {
  // The child must not write its parent's reports, or outlive it.
  Command full = {
      "setpriv", "--pdeathsig",       "KILL", "env",
      "-u",      "XML_OUTPUT_FILE",   "-u",   "TEST_PREMATURE_EXIT_FILE",
      "-u",      "TEST_TOTAL_SHARDS", "-u",   "TEST_SHARD_INDEX"};
  for (const auto& [name, value] : variables) {
    full.push_back(absl::StrCat(name, "=", value));
  }
  full = Join(full, command);
  std::vector<char*> argv;
  for (std::string& word : full) argv.push_back(word.data());
  argv.push_back(nullptr);

  std::array<int, 2> ends{};
  EXPECT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null",
                                   O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  if (posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ) !=
      0) {
    std::cerr << "cannot start " << argv[0] << "\n";
    std::abort();
  }
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  reader_ = std::thread([this, fd = ends[0]] {
    std::array<char, 4096> buffer{};
    for (ssize_t size = 1; size > 0;) {
      size = read(fd, buffer.data(), buffer.size());
      const std::scoped_lock lock(mutex_);
      if (size > 0) output_.append(buffer.data(), size);
      closed_ = size <= 0;
      changed_.notify_all();
    }
    close(fd);
  });
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
  reader_.join();
  if (::testing::Test::HasFailure()) {
    constexpr size_t kMostShown = 6000;
    std::cerr << "---- output of pid " << pid_ << ":\n"
              << output_.substr(output_.size() -
                                std::min(output_.size(), kMostShown));
  }
}

void Process::Signal(int number) const {
  if (!reaped_) kill(pid_, number);
}

void Process::Pause() const {
  Signal(SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

std::string Process::Await(std::string_view text) {
  std::unique_lock lock(mutex_);
  size_t start = 0;
  size_t end = std::string::npos;
  changed_.wait_for(lock, kPatience, [&] {
    start = output_.find(text, cursor_);
    end = output_.find('\n', start);
    return end != std::string::npos || closed_;
  });
  if (end == std::string::npos) {
    ADD_FAILURE() << "pid " << pid_ << " never said: " << text;
    return "";
  }
  cursor_ = end;
  return output_.substr(start + text.size(), end - start - text.size());
}

int Process::Wait() {
  if (reaped_) return status_;
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kPatience, [this] { return closed_; })) {
    ADD_FAILURE() << "pid " << pid_ << " or a child of it did not end";
    Signal(SIGKILL);
  }
  int status = 0;
  waitpid(pid_, &status, 0);
  reaped_ = true;
  status_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  return status_;
}

std::string Process::output() {
  const std::scoped_lock lock(mutex_);
  return output_;
}

std::string Role() { return wire::GetEnv("ROLE"); }

Command ThisTest() {
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  return {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_brief=1",
          absl::StrCat("--gtest_filter=", test->test_suite_name(), ".",
                       test->name())};
}

Command Join(Command first, const Command& second) {
  first.append_range(second);
  return first;
}

Variables Merge(Variables first, const Variables& second) {
  for (const auto& [name, value] : second) first[name] = value;
  return first;
}

void Say(std::string_view line) {
  std::cout << absl::StrCat(line, "\n") << std::flush;
}

void WaitToBeKilled() {
  while (true) pause();
}

std::string NewFolder() {
  std::string path = ::testing::TempDir() + "/muster-XXXXXX";
  EXPECT_NE(mkdtemp(path.data()), nullptr);
  return path;
}

int CountInProc(pid_t pid, std::string_view what) {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator(
                        absl::StrCat("/proc/", pid, "/", what)),
                    {}));
}

}  // namespace muster::testing
