#include "tests/support/task_lanes.hpp"

#include <array>
#include <utility>

namespace troupe::testing {

void lane::post(std::function<void()> task) {
  if (closed_) return;
  tasks_.push_back(std::move(task));
  offer();
}

void lane::hold(bool held) {
  held_ = held;
  offer();
}

void lane::close() {
  closed_ = true;
  std::exchange(tasks_, {});
}

void lane::offer() {
  if (held_ || tasks_.empty() || offered_) return;
  offered_ = true;
  all_.ready_.push_back(this);
}

lane& task_lanes::add() {
  constexpr std::array speeds{1.0, 1.0, 0.3, 0.03};
  return lanes_.emplace_back(*this, random_ == nullptr ? 1 : speeds.at(random_->below(speeds.size())));
}

bool task_lanes::run_one() {
  while (!ready_.empty()) {
    if (random_ != nullptr) {
      std::swap(ready_.front(), ready_[random_->below(ready_.size())]);
      if (random_->fraction() >= ready_.front()->speed_) continue;
    }
    lane& next = *ready_.front();
    ready_.pop_front();
    next.offered_ = false;
    if (next.held_ || next.tasks_.empty()) continue;
    const std::function<void()> task = std::move(next.tasks_.front());
    next.tasks_.pop_front();
    task();
    next.offer();
    return true;
  }
  return false;
}

void task_lanes::close_all() {
  for (lane& each : lanes_) each.close();
}

}  // namespace troupe::testing
