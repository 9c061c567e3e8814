#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "messages/vocabulary.hpp"
#include "runtime/core/base/clock.hpp"

namespace troupe {

/// Counts one job's failures in a row.
class restart_budget {
public:
  struct verdict {
    std::optional<duration> delay;  // None: give up.
    std::string why_not;
  };

  explicit restart_budget(std::int64_t max_restarts) : max_restarts_{max_restarts} {}

  /// `raised_at` is the step at which the task raised an error, if that is how the job failed.
  verdict on_failure(std::optional<step_number> raised_at) {
    if (raised_at && raised_at == last_raised_at_) return {.why_not = "it failed twice at the same step"};
    if (raised_at) last_raised_at_ = raised_at;
    if (++failures_ > max_restarts_)
      return {.why_not = "it has used up recovery.max_restarts = " + std::to_string(max_restarts_)};
    if (failures_ == 1) return {.delay = duration::zero()};
    return {.delay = from_seconds(std::min(60.0, 0.1 * std::pow(2.0, static_cast<double>(failures_ - 2))))};
  }

  /// The job has produced a new checkpoint or result.
  void on_progress() { failures_ = furthest_ = 0; }

  /// It goes on from a step after its checkpoint. Getting further than before is progress too, and cannot last for
  /// ever.
  void on_resumed(step_number step) {
    if (step > furthest_) failures_ = 0;
    furthest_ = std::max(furthest_, step);
  }

  /// The steps after the checkpoint are new ones again.
  void on_rolled_back() { furthest_ = 0; }

private:
  std::int64_t max_restarts_;
  std::int64_t failures_ = 0;
  step_number furthest_ = 0;
  std::optional<step_number> last_raised_at_;
};

}  // namespace troupe
