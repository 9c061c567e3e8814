#include "runtime/worker/libtorch/rules/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace troupe {

double learning_rate_after(step_number steps_made, double rate, const schedule_config& schedule) {
  const auto made = static_cast<double>(steps_made);
  const auto warmup = static_cast<double>(schedule.warmup_steps);
  if (made < warmup) return rate * (made + 1) / warmup;
  if (schedule.kind == "constant") return rate;
  if (schedule.kind == "inverse_sqrt") return rate * std::sqrt(warmup / made);
  if (schedule.kind == "multi_step") {
    const auto passed = std::ranges::count_if(schedule.milestones, [&](step_number at) { return at <= steps_made; });
    return rate * std::pow(schedule.factor, static_cast<double>(passed));
  }
  const double periods = (made - warmup) / static_cast<double>(schedule.decay_steps.value());
  if (schedule.kind == "exponential")
    return rate * std::pow(schedule.factor, schedule.staircase ? std::floor(periods) : periods);
  const double done = std::min(periods, 1.0);
  const double left =
      schedule.kind == "cosine" ? (1 + std::cos(std::numbers::pi * done)) / 2 : std::pow(1 - done, schedule.power);
  return schedule.end_rate + ((rate - schedule.end_rate) * left);
}

}  // namespace troupe
