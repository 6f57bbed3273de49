// Child processes for tests. Every wait fails the test after a minute.
#ifndef MUSTER_TESTS_SUPPORT_PROCESS_H_
#define MUSTER_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace muster::testing {

using Command = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

// A process whose standard output and error are captured. The destructor kills
// it, and shows its output if the test has failed. Use it from one thread.
class Process {
 public:
  explicit Process(const Command& command, const Variables& variables = {});
  ~Process();

  pid_t pid() const { return pid_; }
  void Signal(int number) const;
  // Returns once the process has stopped.
  void Pause() const;

  // Blocks until a line after the last one awaited has `text`, and returns the
  // rest of that line.
  std::string Await(std::string_view text);
  // Blocks until the process has ended and its output is closed. Returns its
  // exit status, or minus its signal.
  int Wait();
  std::string output();

 private:
  pid_t pid_ = 0;
  bool reaped_ = false;
  int status_ = 0;
  size_t cursor_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string output_;
  bool closed_ = false;
  std::thread reader_;
};

// A test can run itself again as a child process with a role:
//
//   if (Role() == "victim") { ...; return; }
//   Process victim(ThisTest(), {{"ROLE", "victim"}});
std::string Role();
Command ThisTest();

Command Join(Command first, const Command& second);
Variables Merge(Variables first, const Variables& second);

// Writes a line to standard output at once, for a parent's Await.
void Say(std::string_view line);
[[noreturn]] void WaitToBeKilled();

// A new, empty folder.
std::string NewFolder();
// The number of entries in /proc/PID/`what`, such as "task" or "fd".
int CountInProc(pid_t pid, std::string_view what);

}  // namespace muster::testing

#endif  // MUSTER_TESTS_SUPPORT_PROCESS_H_
