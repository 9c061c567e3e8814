// What is worth knowing of a run beyond its outcome, in the same words for every view.
#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// "forked from runs/base at step 120".
std::string origin_text(const events::forked& origin);

/// What slows the trial down or may end it, where that is clear.
std::vector<std::string> usage_notes(const run_overview& run, trial_id trial);

}  // namespace troupe
