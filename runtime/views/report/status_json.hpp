// What `troupe status --json` prints. Programs read it, so its keys are only ever added to.
#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// The same as `summary_text` for programs, with every trial.
json summary_json(const run_overview& run);

/// A point of a sweep with repeats.
struct group_row {
  json_text params;
  std::vector<trial_id> trials;
  std::optional<double> mean;
  std::optional<double> std;
  bool clean = true;
  std::int64_t counted = 0;
  std::string note;
};

std::vector<group_row> group_rows(const run_overview& run);

/// In seconds.
struct time_row {
  double training = 0;
  double checkpoint_stalls = 0;
  double waiting_for_evalers = 0;
  double waiting_for_rungs_and_nodes = 0;
  double restarts = 0;
  double repeated_steps = 0;
  double discarded_steps = 0;
  double starting_and_finishing = 0;
};

time_row row_of(const time_spent& spent);

/// In ASCII, so that making the output printable leaves it as it is.
std::string json_for_output(const json& value, int indent = 2);

}  // namespace troupe
