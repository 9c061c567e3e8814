#pragma once

#include "runtime/core/base/executor.hpp"
#include "runtime/core/base/random.hpp"

namespace troupe::testing {

class task_lanes;

/// Stands in for a thread or a socket: what is posted waits, in order, until the test lets it run.
class lane final : public executor {
public:
  lane(task_lanes& all, double speed) : all_{all}, speed_{speed} {}

  void post(std::function<void()> task) override;
  void hold(bool held);
  /// Drops what is waiting, and all that comes.
  void close();

private:
  friend class task_lanes;
  void offer();

  task_lanes& all_;
  double speed_;
  std::deque<std::function<void()>> tasks_;
  bool held_ = false;
  bool closed_ = false;
  bool offered_ = false;
};

class task_lanes {
public:
  /// Without `random`, the lanes take turns. With it, each gets a speed, and they run in any order.
  explicit task_lanes(random_stream* random) : random_{random} {}

  lane& add();
  /// False if no lane has anything to run.
  bool run_one();
  void close_all();

private:
  friend class lane;

  random_stream* random_;
  std::deque<lane> lanes_;
  std::deque<lane*> ready_;
};

}  // namespace troupe::testing
