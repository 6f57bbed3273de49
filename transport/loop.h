#ifndef MUSTER_TRANSPORT_LOOP_H_
#define MUSTER_TRANSPORT_LOOP_H_

#include <functional>
#include <memory>
#include <thread>

#include "asio/executor_work_guard.hpp"
#include "asio/io_context.hpp"

namespace muster::transport {

// An event loop on a thread of its own. Thread-safe.
class Loop {
 public:
  // The loop of a launcher, on which a request goes from a worker to the core
  // and back without waking a second thread. While requests come back to back,
  // it polls for the next instead of sleeping. It is never destroyed.
  static std::shared_ptr<Loop> Shared();

  explicit Loop(bool polls = false);
  // Blocks until it has no work left.
  ~Loop();

  asio::io_context& io() { return io_; }

  // Blocks until `task` has run on the loop, which must not be the caller.
  void Run(const std::function<void()>& task);

 private:
  void Poll();

  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_{
      io_.get_executor()};
  std::thread thread_;
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_LOOP_H_
