#pragma once

#include "runtime/core/config/sweep_config.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// `min_steps · factor^k`, below the last step.
std::vector<step_number> rungs_below(step_number last_step, const asha_config& asha);

/// Asynchronous successive halving: no trial waits for another.
class successive_halving {
public:
  successive_halving(const asha_config& asha, bool maximise) : factor_{asha.factor}, maximise_{maximise} {}

  /// Notes the result, and says whether it is within the best ceil(n / factor) of the n results at its rung so far.
  /// A tie favours the earlier trial.
  bool promotes(trial_id trial, score result);

private:
  using standing = std::pair<double, trial_id>;  // Lower is better.

  /// Split in two, so that a verdict costs a logarithm of the trials rather than a pass over them.
  struct rung {
    std::set<standing> leading;
    std::set<standing> trailing;
  };

  std::int64_t factor_;
  bool maximise_;
  std::map<step_number, rung> rungs_;
};

}  // namespace troupe
