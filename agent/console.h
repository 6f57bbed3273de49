#ifndef MUSTER_AGENT_CONSOLE_H_
#define MUSTER_AGENT_CONSOLE_H_

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "wire/clock.h"

namespace muster::agent {

// Merges streams of text onto one screen or file, a line at a time. A line that
// stays unfinished, such as a prompt or a progress bar, is shown too, and the
// others wait a little for its end before they start a new line below it.
//
// It has no clock, and is not thread-safe.
class Console {
 public:
  struct Stream {
    int fd = 1;  // Passed to `write`.
    std::string prefix;
    std::string pending;
    Instant since;        // When the oldest of `pending` came.
    bool cut = false;     // By the writer's own buffer, so the rest will come.
    bool closed = false;  // Set it after the last Add.
  };

  explicit Console(std::function<void(int fd, std::string_view text)> write)
      : write_(std::move(write)) {}

  std::shared_ptr<Stream> Open(int fd, std::string prefix);
  static void Add(Stream& stream, std::string_view text, Instant now);

  // Writes what is due, and returns when to call it again. kNever writes all.
  Instant Flush(Instant now);

 private:
  Instant Flush(const std::shared_ptr<Stream>& stream, Instant now);
  void Emit(const std::shared_ptr<Stream>& stream, size_t size);

  const std::function<void(int, std::string_view)> write_;
  std::list<std::shared_ptr<Stream>> streams_;
  std::shared_ptr<Stream> owner_;  // Of the line that is unfinished.
  bool redrawn_ = false;           // That line has a carriage return.
  char last_ = '\n';
};

}  // namespace muster::agent

#endif  // MUSTER_AGENT_CONSOLE_H_
