#ifndef MUSTER_CLIENT_TASK_QUEUE_H_
#define MUSTER_CLIENT_TASK_QUEUE_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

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
    state_->changed.notify_all();
  }

  void Post(std::function<void()> task) {
    std::unique_lock lock(state_->mutex);
    state_->tasks.push_back(std::move(task));
    ++state_->unfinished;
    if (!std::exchange(state_->running, true)) {
      std::thread(Run, state_).detach();
    }
    lock.unlock();
    state_->changed.notify_all();
  }

  // Blocks until no task is left, unless a task calls it.
  void Drain() {
    std::unique_lock lock(state_->mutex);
    if (state_->thread == std::this_thread::get_id()) return;
    state_->drained.wait(lock, [this] { return state_->unfinished == 0; });
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    std::condition_variable drained;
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
      state->changed.wait_for(lock, std::chrono::seconds(1), [&] {
        return state->closed || !state->tasks.empty();
      });
      if (state->tasks.empty()) break;
      std::function<void()> task = std::move(state->tasks.front());
      state->tasks.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      if (--state->unfinished == 0) state->drained.notify_all();
    }
    state->thread = {};
    state->running = false;
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_TASK_QUEUE_H_
