#include "agent/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

constexpr std::pair<int, std::string_view> kSignals[] = {
    {SIGKILL, "KILL"}, {SIGTERM, "TERM"}, {SIGINT, "INT"},   {SIGHUP, "HUP"},
    {SIGQUIT, "QUIT"}, {SIGSEGV, "SEGV"}, {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},
    {SIGFPE, "FPE"},   {SIGILL, "ILL"},   {SIGPIPE, "PIPE"}, {SIGUSR1, "USR1"},
    {SIGUSR2, "USR2"}, {SIGALRM, "ALRM"}, {SIGXCPU, "XCPU"}, {SIGURG, "URG"}};

// The child writes its pid here, and then the error if exec fails.
constexpr int kReport = 3;

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& s : strings) {
    pointers.push_back(const_cast<char*>(s.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

// A bound on this process's descriptors, with room for other threads to open
// some meanwhile.
int DescriptorBound() {
  constexpr int kRoom = 256;
  int highest = 0;
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    highest = std::max(highest, std::stoi(entry.path().filename()));
  }
  return highest + kRoom;
}

// From here to Spawn, all runs in the fork of a process with threads, and so
// must not allocate or lock.

struct Prepared {
  std::vector<char*> argv;
  std::vector<char*> envp;
  std::optional<cpu_set_t> cpus;
};

[[noreturn]] void BecomeWorker(const Prepared& prepared) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const std::vector<char*>& argv = prepared.argv;
  const int pid = getpid();
  if (write(kReport, &pid, sizeof(pid)) > 0 &&
      (!prepared.cpus ||
       sched_setaffinity(0, sizeof(cpu_set_t), &*prepared.cpus) == 0)) {
    execvpe(argv[0], argv.data(), prepared.envp.data());
    // As under torchrun, a program in the working folder needs no "./".
    if (errno == ENOENT) execve(argv[0], argv.data(), prepared.envp.data());
  }
  const int error = errno;
  _exit(write(kReport, &error, sizeof(error)) < 0 ? 126 : 127);
}

// Returns the worker's wait status.
int Tend(pid_t worker, pid_t launcher) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, SIGRTMIN);
  while (true) {
    if (getppid() != launcher) kill(worker, SIGKILL);
    siginfo_t info{};
    if (sigwaitinfo(&signals, &info) == SIGRTMIN && info.si_code == SI_QUEUE) {
      kill(-worker, info.si_value.sival_int);
    }
    // Until it is reaped, the worker's id cannot be given to another process.
    info.si_pid = 0;
    while (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid != 0) {
      const pid_t pid = std::exchange(info.si_pid, 0);
      if (pid == worker) kill(-worker, SIGKILL);
      int status = 0;
      waitpid(pid, &status, 0);
      if (pid == worker) return status;
    }
  }
}

// The children of each that dies become this process's own.
void KillDescendants() {
  std::array<char, 4096> text{};
  pid_t reaped = 0;
  do {
    const int fd = open("/proc/thread-self/children", O_RDONLY);
    const ssize_t size = read(fd, text.data(), text.size());
    close(fd);
    if (size < 0) return;
    const char* const end = text.data() + size;
    for (const char* next = text.data(); next < end; ++next) {
      pid_t pid = 0;
      next = std::from_chars(next, end, pid).ptr;
      if (next < end && pid > 0) kill(pid, SIGKILL);
    }
    reaped = waitpid(-1, nullptr, size == 0 ? WNOHANG : 0);
  } while (reaped >= 0);
}

[[noreturn]] void BecomeShepherd(const Prepared& prepared, pid_t launcher) {
  setsid();
  prctl(PR_SET_NAME, "shepherd");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGRTMIN);
  const pid_t worker = fork();
  if (worker == 0) BecomeWorker(prepared);
  if (worker < 0) _exit(1);
  for (int fd = 0; fd <= kReport; ++fd) close(fd);
  const int status = Tend(worker, launcher);
  KillDescendants();
  if (WIFSIGNALED(status)) {
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &own, nullptr);
  }
  _exit(WEXITSTATUS(status));
}

}  // namespace

void Child::Signal(int number) const { sigqueue(shepherd, SIGRTMIN, {number}); }

absl::StatusOr<Child> Spawn(Program program) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*absl::StrSplit(*entry, '=').begin());
    if (!program.variables.contains(name)) environment.emplace_back(*entry);
  }
  for (const auto& [name, value] : program.variables) {
    if (!value.empty()) environment.push_back(absl::StrCat(name, "=", value));
  }
  Prepared prepared{Pointers(program.command), Pointers(environment)};
  if (!program.cpus.empty()) prepared.cpus.emplace();
  for (const int cpu : program.cpus) CPU_SET(cpu, &*prepared.cpus);
  const std::string what = "cannot start " + wire::Quote(program.command[0]);

  std::array<int, 2> report{};
  if (pipe2(report.data(), O_CLOEXEC) != 0) {
    return absl::ErrnoToStatus(errno, what);
  }
  const int bound = DescriptorBound();
  const pid_t launcher = getpid();
  Child child{fork()};
  if (child.shepherd == 0) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    dup2(program.output, STDOUT_FILENO);
    dup2(program.error, STDERR_FILENO);
    dup2(report[1], kReport);
    fcntl(kReport, F_SETFD, FD_CLOEXEC);
    // Or the launcher's sockets would not close when it dies.
    for (int fd = kReport + 1; fd < bound; ++fd) close(fd);
    BecomeShepherd(prepared, launcher);
  }
  int error = child.shepherd < 0 ? errno : 0;
  close(report[1]);
  if (error == 0 && read(report[0], &child.worker, sizeof(pid_t)) <= 0) {
    error = EAGAIN;
  }
  if (error == 0 && read(report[0], &error, sizeof(error)) < 0) error = errno;
  close(report[0]);
  if (error == 0) return child;
  if (child.shepherd > 0) waitpid(child.shepherd, nullptr, 0);
  return absl::ErrnoToStatus(error, what);
}

std::string DescribeExit(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    return absl::StrCat("was killed by ", SignalName(WTERMSIG(wait_status)));
  }
  if (WEXITSTATUS(wait_status) == 0) return "";
  return absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
}

std::string SignalName(int number) {
  for (const auto& [known, name] : kSignals) {
    if (known == number) return absl::StrCat("SIG", name);
  }
  return absl::StrCat("signal ", number);
}

std::optional<int> ParseSignal(std::string_view name) {
  const std::string text =
      absl::AsciiStrToUpper(absl::StripAsciiWhitespace(name));
  for (const auto& [number, known] : kSignals) {
    if (text == known || text == SignalName(number) ||
        text == absl::StrCat(number)) {
      return number;
    }
  }
  return std::nullopt;
}

}  // namespace muster::agent
