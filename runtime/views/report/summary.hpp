#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// Outcome, best step, metrics and where the weights are; for a sweep, a ranked table of at most `most_trials`.
std::string summary_text(const run_overview& run, std::size_t most_trials);

/// What is suspect about a run as a whole.
std::vector<std::string> closing_warnings(const run_overview& run);

/// The same as `summary_text` for programs, with every trial.
json summary_json(const run_overview& run);

/// Columns padded to line up.
std::string table_text(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "  ");

}  // namespace troupe
