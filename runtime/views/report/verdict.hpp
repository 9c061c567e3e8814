#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// Whether a run or a trial is all right, for someone who has not been watching.
struct run_verdict {
  condition word = condition::running;
  std::string reason;   // Empty if the word says it all.
  std::string advice;   // How to go on.
  std::string command;  // That does so, quoted for a shell.
};

/// A run of one trial gets that trial's word, such as `early_stopped`, where its own outcome is only `completed`.
run_verdict verdict_of(const run_overview& run);

/// Why a trial ended as it did.
std::string trial_reason(const run_overview& run, trial_id id);

/// "not exact from step 26: …".
std::string relaxation_text(const events::kernels_relaxed& fact);

std::string inexactness_of(const run_overview& run, trial_id id, const events::not_exact& finding);

}  // namespace troupe
