#pragma once

#include "runtime/core/config/optimizer_config.hpp"

namespace troupe {

/// The rate of the step that follows `steps_made` steps. A schedule that decays must have its `decay_steps`.
double learning_rate_after(step_number steps_made, double rate, const schedule_config& schedule);

}  // namespace troupe
