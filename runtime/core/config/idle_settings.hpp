// Settings that are valid alone, but have no effect beside the others, or keep the run from learning.
#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

struct idle_setting {
  std::string key;
  std::string what;  // With the fix.
};

/// A decaying schedule needs its `decay_steps` by now. A script's `last_step` may be unknown.
std::vector<idle_setting> idle_settings(const trial_config& config, std::optional<step_number> last_step);

}  // namespace troupe
