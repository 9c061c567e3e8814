#pragma once

#include <functional>
#include <variant>

#include "runtime/coordinator/control/run_plan.hpp"

namespace troupe {

using inspection_result = std::variant<task_inspected, job_failed>;

/// Fills in the plan's inspections, asking `inspect` about as few configs as will do, and completes its config with
/// what a script declares. Throws `input_error`.
void inspect_plan(run_plan& plan, const std::function<inspection_result(const trial_config&)>& inspect);

}  // namespace troupe
