#pragma once

#include <functional>
#include <variant>

#include "runtime/coordinator/plan/run_plan.hpp"

namespace troupe {

using inspection_result = std::variant<task_inspected, job_failed>;

using inspect_one = std::function<inspection_result(const trial_config&, const inspection_terms&)>;

/// Fills in the plan's inspections, asking `inspect` about as few configs as will do, and completes its config with
/// what a script declares. What `terms` say of the first trial is told to its inspection alone. Throws `input_error`.
void inspect_plan(run_plan& plan, const inspection_terms& terms, const inspect_one& inspect);

/// Whether the trials of a script's sweep are meant to differ in their seeds.
bool varies_seed(const run_config& config);
/// Inspects the script under another seed, and throws `input_error` if it comes to its loop seeded as before.
void check_script_takes_seed(const run_plan& plan, const inspection_terms& terms, const inspect_one& inspect);

}  // namespace troupe
