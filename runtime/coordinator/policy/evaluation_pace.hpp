#pragma once

#include "runtime/core/base/clock.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// When an evaler or decoder may start on its next checkpoint.
class evaluation_pace {
public:
  evaluation_pace(const scorer_config& config, instant trial_start)
      : throttle_{from_seconds(config.throttle_secs)},
        not_before_{trial_start + from_seconds(config.start_delay_secs)} {}

  instant not_before() const { return not_before_; }

  /// The throttle runs from start to start.
  void on_start(instant now) { not_before_ = now + throttle_; }

  /// An evaluation that was lost with its worker is owed at once.
  void on_loss(instant now) { not_before_ = std::min(not_before_, now); }

private:
  duration throttle_;
  instant not_before_;
};

}  // namespace troupe
