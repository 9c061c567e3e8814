#pragma once

#include <set>

#include "runtime/core/config/supervision_config.hpp"

namespace troupe {

/// The steps of scheduled checkpoints, but for the last: 0, multiples of `every_steps`, and `at_steps`.
class checkpoint_schedule {
public:
  checkpoint_schedule(std::optional<step_number> every_steps, const std::vector<step_number>& at_steps)
      : every_steps_{every_steps}, at_steps_{at_steps.begin(), at_steps.end()} {}

  void add(step_number step) { at_steps_.insert(step); }
  bool contains(step_number step) const { return step == 0 || after(step - 1) == step; }

  /// The largest number if there is none.
  step_number after(step_number step) const {
    const step_number regular =
        every_steps_ ? ((step / *every_steps_) + 1) * *every_steps_ : std::numeric_limits<step_number>::max();
    const auto listed = at_steps_.upper_bound(step);
    return listed == at_steps_.end() ? regular : std::min(regular, *listed);
  }

private:
  std::optional<step_number> every_steps_;
  std::set<step_number> at_steps_;
};

}  // namespace troupe
