#pragma once

#include "runtime/core/journal/journal.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// What only people care about: no decision rests on it.
struct trial_activity {
  std::optional<events::progress> progress;
  std::map<std::string, std::string> statuses;      // By job, while the trial runs.
  std::map<std::string, events::eval_done> latest;  // By job.
  int lost_jobs = 0;
  double steps_per_sec = 0;  // Smoothed.
};

/// A run as its directory shows it, whether it is live, finished or killed.
struct run_overview {
  path directory;
  bool sweep = false;
  bool live = false;
  run_state state;
  std::map<trial_id, trial_activity> activity;

  /// Throws `input_error` if the directory holds no run.
  static run_overview read(const path& directory);

  /// The same, with no event applied yet.
  static run_overview before_events(const path& directory);

  void apply(const event& fact);

  /// "running", "killed", or how the run ended.
  std::string condition() const;
  /// Ended trials by rank, then the others.
  std::vector<trial_id> trial_order() const;
  /// "completed", "running", ...
  std::string condition(trial_id trial) const;
  step_number step(trial_id trial) const;
  /// Where it is to end, as far as the journal knows.
  step_number last_step(trial_id trial) const;
};

}  // namespace troupe
