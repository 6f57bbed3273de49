#include "transport/loop.h"

#include "absl/base/no_destructor.h"
#include "absl/synchronization/notification.h"
#include "asio/post.hpp"
#include "transport/eagerness.h"

namespace muster::transport {

std::shared_ptr<Loop> Loop::Shared() {
  static const absl::NoDestructor<std::shared_ptr<Loop>> kLoop(
      std::make_shared<Loop>(/*polls=*/true));
  return *kLoop;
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
