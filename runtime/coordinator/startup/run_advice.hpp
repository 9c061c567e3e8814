// What a valid config asks for that this machine cannot give, or that will have no effect.
#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// Throws `input_error` if the trainer's processes alone would need more than `memory_bytes`.
void check_replicas_fit(const run_plan& plan, std::int64_t memory_bytes);

/// For an inspected plan, and what has been run of it.
std::vector<std::string> setting_warnings(const run_plan& plan, const run_state& state, int cores);

}  // namespace troupe
