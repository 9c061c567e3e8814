#include "runtime/core/base/executor.hpp"

#include <pthread.h>

namespace troupe {

void task_queue::post(std::function<void()> task) {
  {
    const std::scoped_lock lock{mutex_};
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void task_queue::run() {
  while (true) {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

void task_queue::close() {
  {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
  }
  changed_.notify_one();
}

thread_executor::thread_executor(const char* name) { ::pthread_setname_np(thread_.native_handle(), name); }

}  // namespace troupe
