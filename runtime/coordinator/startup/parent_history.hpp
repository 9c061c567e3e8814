#pragma once

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

struct fork_request {
  std::string parent;
  std::string step = "last";  // Or "best", or a number.
  std::optional<trial_id> trial;
};

/// What a run's journal says about the checkpoint that is to be forked. It only reads, so the run may be live.
class parent_history {
public:
  /// Throws `input_error` if there is no such run, trial or checkpoint.
  parent_history(file_system& files, const fork_request& request);

  const run_state& state() const { return state_; }
  /// With all that a fork takes over if it goes on alike.
  const events::forked& origin() const { return origin_; }

private:
  trial_id trial_for(const fork_request& request) const;
  step_number step_for(const fork_request& request) const;
  void take_rollbacks();
  void take_results(const std::optional<early_stop_config>& early_stop);

  run_state state_;
  events::forked origin_;
};

}  // namespace troupe
