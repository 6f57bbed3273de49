#ifndef MUSTER_CLIENT_TASK_QUEUE_H_
#define MUSTER_CLIENT_TASK_QUEUE_H_

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "wire/condition.h"

namespace muster::internal {

// Runs tasks in order, on a thread that exists only while there is work, so
// that a task may block or destroy the queue. Thread-safe. Tasks that are
// queued at destruction still run.
class TaskQueue {
 public:
  TaskQueue() = default;
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue() {
    const std::scoped_lock lock(state_->mutex);
    state_->closed = true;
    state_->changed.NotifyAll();
  }

  void Post(std::function<void()> task) {
    std::unique_lock lock(state_->mutex);
    state_->tasks.push_back(std::move(task));
    ++state_->unfinished;
    if (!std::exchange(state_->running, true)) {
      std::thread(Run, state_).detach();
    }
    lock.unlock();
    state_->changed.NotifyAll();
  }

  // Blocks until no task is left, unless a task calls it. Returns false if the
  // deadline comes first.
  bool Drain(Instant deadline = kNever) {
    std::unique_lock lock(state_->mutex);
    if (state_->thread == std::this_thread::get_id()) return true;
    return state_->drained.WaitUntil(
        lock, deadline, [this] { return state_->unfinished == 0; });
  }

 private:
  struct State {
    std::mutex mutex;
    Condition changed;
    Condition drained;
    std::deque<std::function<void()>> tasks;
    std::thread::id thread;
    int unfinished = 0;
    bool running = false;
    bool closed = false;
  };

  static void Run(const std::shared_ptr<State>& state) {
    std::unique_lock lock(state->mutex);
    state->thread = std::this_thread::get_id();
    while (true) {
      state->changed.WaitUntil(lock, MonotonicNow() + absl::Seconds(1), [&] {
        return state->closed || !state->tasks.empty();
      });
      if (state->tasks.empty()) break;
      std::function<void()> task = std::move(state->tasks.front());
      state->tasks.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      if (--state->unfinished == 0) state->drained.NotifyAll();
    }
    state->thread = {};
    state->running = false;
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_TASK_QUEUE_H_
