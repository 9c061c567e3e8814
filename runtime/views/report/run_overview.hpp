#pragma once

#include "runtime/core/journal/journal.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// A run's or a trial's outcome, or else why it has none yet.
enum class condition {
  running,
  killed,
  unfinished,
  completed,
  early_stopped,
  pruned,
  diverged,
  failed,
  partial,
  interrupted
};
constexpr auto names_of(condition /*tag*/) {
  return std::array{"running", "killed",   "unfinished", "completed", "early_stopped",
                    "pruned",  "diverged", "failed",     "partial",   "interrupted"};
}

struct job_activity {
  std::string text;
  std::optional<job_state> state;  // None while it scores a checkpoint, or is lost.
};

/// What only people care about: no decision rests on it.
struct trial_activity {
  std::optional<events::progress> progress;
  std::map<job_id, job_activity> statuses;  // While the trial runs.
  std::map<job_id, events::eval_done> latest;
  int lost_jobs = 0;
  std::optional<events::replay_differs> inexact_replay;  // The first.
  std::string final_fingerprint;
  double steps_per_sec = 0;  // Smoothed.
};

/// A run as its directory shows it, whether it is live, finished or killed.
struct run_overview {
  path directory;

  bool live = false;
  run_state state;
  std::map<trial_id, trial_activity> activity;

  /// Throws `input_error` if the directory holds no run.
  static run_overview read(const path& directory);

  /// The same, with no event applied yet.
  static run_overview before_events(const path& directory);

  void apply(const event& fact);

  condition run_condition() const;
  /// Ended trials by rank, then the others.
  std::vector<trial_id> trial_order() const;
  condition trial_condition(trial_id trial) const;
  step_number step(trial_id trial) const;
  /// Where it is to end, as far as the journal knows.
  std::optional<step_number> last_step(trial_id trial) const;
};

}  // namespace troupe
