// What the page shows of a run's files. Their names come from the journal, and never from a request.
#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// For each decoder, the steps that it has decoded, and its first rows at the one nearest to `wanted`, or to the best.
json decodes_data(const run_overview& run, trial_id trial, std::optional<step_number> wanted);

/// The `file` and last `lines` of the job's log, as of the incident's latest occurrence if `is_of_then`. Null if it
/// concerns no job.
json log_data(const run_overview& run, const incident& one);

}  // namespace troupe
