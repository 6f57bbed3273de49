#ifndef MUSTER_AGENT_OUTPUT_H_
#define MUSTER_AGENT_OUTPUT_H_

#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::agent {

// Where one of a worker's two streams goes.
struct Route {
  int fd = 1;  // The launcher's own stream of the same kind.
  bool shown = true;
  std::string prefix;
  std::string file;
  // Lines that have any of `filters` are appended to `filtered_file`.
  std::vector<std::string> filters;
  std::string filtered_file;
};

// Carries workers' output, on a thread of its own. A reader that is slow holds
// up the workers, and nothing is dropped. Thread-safe.
class Output {
 public:
  struct Pipe {
    // For the worker, and for the caller to close. It is a terminal if the
    // route leads to one and to no file.
    int fd = -1;
    // The stream's last few KiB, once it has been closed.
    std::shared_future<std::string> tail;
  };

  static std::unique_ptr<Output> Start();
  virtual ~Output() = default;

  virtual absl::StatusOr<Pipe> Open(Route route) = 0;
  // Writes "muster: TEXT" to standard error. Does not block.
  virtual void Log(std::string_view text) = 0;
  // Blocks until all pipes are closed and all is written. Then Log does
  // nothing.
  virtual void Finish() = 0;
};

}  // namespace muster::agent

#endif  // MUSTER_AGENT_OUTPUT_H_
