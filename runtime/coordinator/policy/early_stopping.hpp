#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// Judges the objective's results in step order.
class early_stopping {
public:
  early_stopping(objective_config objective, early_stop_config rule) : objective_{std::move(objective)}, rule_{rule} {}

  /// Whether the trial stops at this result. Hearing the same result twice changes nothing.
  bool stops_at(score result) {
    const std::optional<double> best_value = best_ ? std::optional{best_->value} : std::nullopt;
    if (objective_.gains(result.value, best_value, rule_.tolerance)) best_ = result;
    return result.step - best_step().value_or(0) > rule_.window && result.step >= rule_.min_steps;
  }

  const std::optional<score>& best() const { return best_; }
  std::optional<step_number> best_step() const { return best_ ? std::optional{best_->step} : std::nullopt; }

private:
  objective_config objective_;
  early_stop_config rule_;
  std::optional<score> best_;
};

}  // namespace troupe
