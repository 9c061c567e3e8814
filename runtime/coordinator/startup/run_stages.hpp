#pragma once

#include "cli/coordinator.hpp"
#include "runtime/coordinator/inputs/input_pinning.hpp"

namespace troupe {

/// Settles which code and files the command's jobs use, inspects the task with those, and completes the plan. Returns
/// what is to be copied into the run directory, if anything is. Throws `input_error`.
std::optional<input_pinning> inspect_with_inputs(coordinator& host, const run_arguments& arguments, run_plan& plan,
                                                 const std::optional<earlier_run>& earlier);

}  // namespace troupe
