// Where a trainer, or a replay, takes up a trial's work.
#pragma once

#include "messages/jobs.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

/// At the newest whole checkpoint that is not after `step`.
training_start start_at_or_before(const trial_state& state, const rate_scales& rates, step_number step);

finish_training end_of_phase(const trial_state& state, step_number last, const std::optional<score>& best);

/// None if no checkpoint of that step's phase lies before it. The step before is made too where that is possible, for
/// something to compare with.
std::optional<examine_step> examination_of(const trial_state& state, const rate_scales& rates, step_number step);

}  // namespace troupe
