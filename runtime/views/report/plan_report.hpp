#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"

namespace troupe {

/// What `troupe check` prints: the resolved config, then shapes, steps, groups and disk as TOML comments.
std::string plan_report(const run_plan& plan);

/// One line on what is about to be trained.
std::string plan_headline(const run_plan& plan);

/// What is valid but may not be what the user wants. In a run, a script's jobs give their own warnings.
std::vector<std::string> plan_warnings(const run_plan& plan, bool with_scripts_own);

}  // namespace troupe
