#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// Outcome, best step, metrics, time and where the weights are, or for a sweep a ranked table; then the incidents.
/// It lists at most `most` trials, and as many incidents.
std::string summary_text(const run_overview& run, std::size_t most);

/// For a point of a sweep that is not clean.
std::string why_last(const trial_group& group);

/// These two are for a run that has a store.
struct store_lag {
  bool is_behind = false;
  step_number steps = 0;  // That are in checkpoints here and not there, over all trials.
};
store_lag lag_of(const run_overview& run);
std::string store_text(const run_overview& run);

/// What is suspect about a run as a whole.
std::vector<std::string> closing_warnings(const run_overview& run);

/// Columns padded to line up.
std::string table_text(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "  ");

}  // namespace troupe
