// Actors never compute or block: they post such work to an executor. Tests supply one that they step by hand.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace troupe {

/// Runs tasks one at a time, in the order in which they were posted.
class executor {
public:
  virtual ~executor() = default;
  virtual void post(std::function<void()> task) = 0;
};

/// Runs on whichever thread calls `run`.
class task_queue : public executor {
public:
  void post(std::function<void()> task) override;
  /// Returns once the queue is closed and empty.
  void run();
  void close();

private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closed_ = false;
};

/// Has a thread of its own. The destructor finishes what was posted.
class thread_executor final : public executor {
public:
  /// `top -H` and `perf` show the name, which has at most 15 characters.
  explicit thread_executor(const char* name);
  thread_executor(const thread_executor&) = delete;
  thread_executor& operator=(const thread_executor&) = delete;
  ~thread_executor() override { queue_.close(); }

  void post(std::function<void()> task) override { queue_.post(std::move(task)); }

private:
  task_queue queue_;
  std::jthread thread_{[this] { queue_.run(); }};
};

}  // namespace troupe
