#include "transport/loop.h"

#include <unistd.h>

#include <mutex>
#include <utility>

#include "absl/synchronization/notification.h"
#include "asio/post.hpp"
#include "transport/eagerness.h"

namespace muster::transport {

std::shared_ptr<Loop> Loop::Shared() {
  static std::mutex mutex;
  static pid_t owner = 0;
  static const std::shared_ptr<Loop>* loop = nullptr;
  const std::scoped_lock lock(mutex);
  // A forked child has its parent's epoll but not its thread, and must not
  // touch it.
  if (const pid_t pid = getpid(); std::exchange(owner, pid) != pid) {
    loop = new std::shared_ptr<Loop>(std::make_shared<Loop>(/*polls=*/true));
  }
  return *loop;
}

Loop::Loop(bool polls)
    : thread_([this, polls] { polls ? Poll() : (void)io_.run(); }) {}

Loop::~Loop() {
  work_.reset();
  thread_.join();
}

void Loop::Run(const std::function<void()>& task) {
  absl::Notification done;
  asio::post(io_, [&] {
    task();
    done.Notify();
  });
  done.WaitForNotification();
}

void Loop::Poll() {
  for (Eagerness eagerness; !io_.stopped(); io_.poll()) {
    eagerness.Await([this] { return io_.poll_one() > 0; },
                    [this] { io_.run_one(); });
  }
}

}  // namespace muster::transport
