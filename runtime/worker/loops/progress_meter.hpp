#pragma once

#include "runtime/core/base/clock.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Adds up what steps have logged, for a `progress` event. The sums are in the position, so that a checkpoint has them.
class progress_meter {
public:
  void start_at(step_number step) {
    started_at_ = std::chrono::steady_clock::now();
    first_step_ = step;
  }

  void add(const step_outcome& outcome, training_position& position) {
    position.loss_sum += outcome.loss * outcome.weight;
    position.loss_weight += outcome.weight;
    for (const auto& [name, value] : outcome.logged) {
      position.logged[name].sum += value;
      position.logged[name].weight += 1;
    }
    epoch_ = outcome.epoch;
    learning_rate_ = outcome.learning_rate;
  }

  /// Starts the sums anew.
  events::progress take(training_position& position, std::optional<step_number> last_step) {
    const double seconds = to_seconds(std::chrono::steady_clock::now() - started_at_);
    events::progress progress{.step = position.step,
                              .epoch = epoch_,
                              .loss = position.loss_sum / position.loss_weight,
                              .learning_rate = learning_rate_,
                              .steps_per_sec = static_cast<double>(position.step - first_step_) / seconds,
                              .last_step = last_step};
    for (const auto& [name, total] : std::exchange(position.logged, {}))
      progress.metrics[name] = total.sum / total.weight;
    position.loss_sum = position.loss_weight = 0;
    start_at(position.step);
    return progress;
  }

private:
  instant started_at_;
  step_number first_step_ = 0;
  std::int64_t epoch_ = 0;
  double learning_rate_ = 0;
};

}  // namespace troupe
