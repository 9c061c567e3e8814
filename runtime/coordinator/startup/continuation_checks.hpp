// Whether a run's checkpoints can go on under a plan, once that has been inspected.
#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

using change_list = std::vector<events::config_changed>;

bool touches(const change_list& changes, std::initializer_list<const char*> patterns);

struct continuation {
  std::vector<std::string> changed_inputs;  // Those that only the inspection could show. The plan accepts them.
  std::vector<std::string> warnings;
};

/// Throws `input_error` if they cannot, or would not give what the plan says.
continuation check_continuation(file_system& files, const run_plan& plan, const run_state& state,
                                const change_list& changes);

/// Throws `input_error`, with that fix, if a checkpoint of the script as it was would not fit it now.
void compare_states(const script_facts& before, const script_facts& now, const run_plan& plan, const char* fix);

}  // namespace troupe
