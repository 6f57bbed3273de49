#include "agent/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/console.h"
#include "asio/executor_work_guard.hpp"
#include "asio/io_context.hpp"
#include "asio/posix/stream_descriptor.hpp"
#include "asio/post.hpp"
#include "asio/steady_timer.hpp"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

bool WriteAll(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
      continue;
    }
    // Another process may have made a shared terminal non-blocking.
    if (errno != EAGAIN && errno != EINTR) return false;
    pollfd writable{fd, POLLOUT, 0};
    poll(&writable, 1, -1);
  }
  return true;
}

bool SameFile(int a, int b) {
  struct stat first{};
  struct stat second{};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// Fills in the reading and the writing end of a terminal that is like `model`.
bool OpenTerminal(int model, std::array<int, 2>& ends) {
  std::array<char, 64> name{};
  termios modes{};
  winsize size{};
  ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (ends[0] < 0 || unlockpt(ends[0]) != 0 ||
      ptsname_r(ends[0], name.data(), name.size()) != 0) {
    return false;
  }
  ends[1] = open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (ends[1] < 0 || tcgetattr(ends[1], &modes) != 0) return false;
  modes.c_oflag &= ~OPOST;
  tcsetattr(ends[1], TCSANOW, &modes);
  if (ioctl(model, TIOCGWINSZ, &size) == 0) ioctl(ends[1], TIOCSWINSZ, &size);
  return true;
}

struct Source {
  Source(asio::io_context& io, Route where)
      : route(std::move(where)), input(io) {}
  ~Source() {
    close(file);
    close(filtered_file);
  }

  void Filter(std::string_view text) {
    line += text;
    size_t start = 0;
    for (size_t end = 0;
         (end = line.find('\n', std::max(start, line.size() - text.size()))) !=
         std::string::npos;
         start = end + 1) {
      const std::string_view whole =
          std::string_view(line).substr(start, end + 1 - start);
      if (std::ranges::any_of(route.filters, [&](const std::string& filter) {
            return whole.contains(filter);
          })) {
        WriteAll(filtered_file, absl::StrCat(route.prefix, whole));
      }
    }
    line.erase(0, start);
  }

  const Route route;
  asio::posix::stream_descriptor input;
  int file = -1;
  int filtered_file = -1;
  std::shared_ptr<Console::Stream> stream;
  std::string line;
  std::string tail;
  std::promise<std::string> closed;
};

class Carrier final : public Output {
 public:
  ~Carrier() override { Finish(); }

  absl::StatusOr<Pipe> Open(Route route) override {
    const auto source = std::make_shared<Source>(io_, std::move(route));
    const Route& to = source->route;
    for (const auto& [path, fd] :
         {std::pair(&to.file, &source->file),
          std::pair(&to.filtered_file, &source->filtered_file)}) {
      if (path->empty()) continue;
      *fd =
          open(path->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      if (*fd < 0) {
        return absl::ErrnoToStatus(errno, "cannot write " + wire::Quote(*path));
      }
    }
    std::array<int, 2> ends{};
    if (to.shown && to.file.empty() && isatty(to.fd) != 0
            ? !OpenTerminal(to.fd, ends)
            : pipe2(ends.data(), O_CLOEXEC) != 0) {
      return absl::ErrnoToStatus(errno, "cannot carry a worker's output");
    }
    Pipe pipe{ends[1], source->closed.get_future()};
    asio::post(io_, [this, source, fd = ends[0]] {
      source->input.assign(fd);
      source->input.non_blocking(true);
      if (source->route.shown) {
        source->stream = ConsoleOf(source->route.fd)
                             .Open(source->route.fd, source->route.prefix);
      }
      Await(source);
    });
    return pipe;
  }

  void Log(std::string_view text) override {
    asio::post(io_, [this, line = absl::StrCat("muster: ", text, "\n")] {
      const auto stream = ConsoleOf(STDERR_FILENO).Open(STDERR_FILENO, "");
      Console::Add(*stream, line, MonotonicNow());
      stream->closed = true;
      Flush();
    });
  }

  void Finish() override {
    if (!thread_.joinable()) return;
    work_.reset();
    thread_.join();
    for (Console& console : consoles_) console.Flush(kNever);
  }

 private:
  Console& ConsoleOf(int fd) { return consoles_[shared_ ? 0 : fd - 1]; }

  void Await(const std::shared_ptr<Source>& source) {
    source->input.async_wait(
        asio::posix::descriptor_base::wait_read,
        [this, source](asio::error_code) {
          asio::error_code error;
          const size_t size =
              source->input.read_some(asio::buffer(block_), error);
          if (size > 0) Take(*source, {block_.data(), size});
          if (!error || error == asio::error::would_block) {
            Await(source);
          } else {
            if (source->stream != nullptr) source->stream->closed = true;
            source->closed.set_value(source->tail);
          }
          Flush();
        });
  }

  void Take(Source& source, std::string_view text) {
    constexpr size_t kTail = 4 * wire::kKiB;
    if (source.file >= 0 && !WriteAll(source.file, text)) {
      Log(absl::StrCat(
          absl::ErrnoToStatus(errno,
                              "cannot write " + wire::Quote(source.route.file))
              .message(),
          "; the rest goes to the console"));
      close(std::exchange(source.file, -1));
      if (source.stream == nullptr) {
        source.stream = ConsoleOf(source.route.fd).Open(source.route.fd, "");
      }
    }
    if (source.filtered_file >= 0) {
      source.Filter(text);
    }
    if (source.stream != nullptr) {
      Console::Add(*source.stream, text, MonotonicNow());
    }
    source.tail += text;
    source.tail.erase(0,
                      source.tail.size() - std::min(source.tail.size(), kTail));
  }

  void Flush() {
    const Instant now = MonotonicNow();
    const Instant next =
        std::min(consoles_[0].Flush(now), consoles_[1].Flush(now));
    if (next == kNever) {
      timer_.cancel();
      return;
    }
    timer_.expires_after(absl::ToChronoMicroseconds(next - now));
    timer_.async_wait([this](asio::error_code cancelled) {
      if (!cancelled) Flush();
    });
  }

  const bool shared_ = SameFile(STDOUT_FILENO, STDERR_FILENO);
  std::array<Console, 2> consoles_ = {Console(WriteAll), Console(WriteAll)};
  std::array<char, 64 * wire::kKiB> block_{};
  asio::io_context io_{1};
  asio::steady_timer timer_{io_};
  asio::executor_work_guard<asio::io_context::executor_type> work_{
      io_.get_executor()};
  std::thread thread_{[this] { io_.run(); }};
};

}  // namespace

std::unique_ptr<Output> Output::Start() { return std::make_unique<Carrier>(); }

}  // namespace muster::agent
