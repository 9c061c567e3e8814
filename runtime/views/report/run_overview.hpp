#pragma once

#include "runtime/coordinator/batch/job_record.hpp"
#include "runtime/coordinator/store/store_state.hpp"
#include "runtime/core/journal/journal.hpp"
#include "runtime/core/journal/run_state.hpp"
#include "runtime/views/report/incidents.hpp"
#include "runtime/views/report/time_account.hpp"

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
  interrupted,
  pending,  // These two wait in Slurm's queue.
  requeued,
  stalled,    // Running, with no news for longer than is usual. Only a verdict says so.
  not_exact,  // Completed, and likewise only in a verdict.
  unreadable
};
constexpr auto names_of(condition /*tag*/) {
  return std::array{"running", "killed",   "unfinished", "completed", "early_stopped",
                    "pruned",  "diverged", "failed",     "partial",   "interrupted",
                    "pending", "requeued", "stalled",    "not_exact", "unreadable"};
}

struct job_news {
  std::string text;
  std::optional<job_state> state;  // None while it scores a checkpoint, or is lost.
};

/// What only people care about: no decision rests on it.
struct trial_activity {
  std::optional<events::progress> progress;
  std::map<job_id, job_news> statuses;  // While the trial runs.
  std::map<job_id, events::eval_done> latest;
  int lost_jobs = 0;
  step_number reached = 0;  // The last step that the trainer is known to have begun, and that no rollback has undone.
  std::string final_fingerprint;
  double steps_per_sec = 0;   // Smoothed.
  step_number told_step = 0;  // By `progress` or `step_reached`.
  std::map<std::string, weighted_sum> usage;
  score memory;                         // The host's, in bytes.
  std::optional<score> settled_memory;  // The same, once start-up was over.
  time_account time;
  std::optional<std::int64_t> setback;             // The incident that the trainer has yet to recover from.
  std::map<job_id, std::int64_t> scorer_setbacks;  // The same for scorers, which the trainer may have to wait for.
};

/// The coordinator of a run, as far as this machine can see it.
struct run_process {
  bool live = false;
  int pid = 0;  // Zero if it is on another machine.
  bool suspended = false;
  std::optional<active_job> job;  // While there is one, the run counts as live.
  std::optional<store_state> store;

  bool is_view() const { return store && store->is_view; }

  /// Ask before the journal is read: a run that ends meanwhile is then not taken for a killed one. A coordinator must
  /// not ask about itself, since closing any descriptor of the lock file would release its lock.
  static run_process of(const path& directory);
};

/// What a user knows a run by: its store's URL if the directory is only a view of that.
path shown_name(const path& directory);

/// A run as its directory shows it, whether it is live, finished or killed.
struct run_overview {
  path directory;
  run_process process;
  run_state state;
  std::map<trial_id, trial_activity> activity;
  incident_list incidents;
  double first_time = 0;
  double last_time = 0;
  double usual_silence = 0;  // The longest of the recent gaps between events.
  bool has_progressed = false;
  std::vector<events::inputs_changed> accepted_changes;
  std::string waiting_for;  // In the machine's queue.
  std::string damage;       // Why the journal could not be read to its end, for a reader that goes on all the same.

  /// Throws `input_error` if the directory holds no run. `also` sees each event after it has been applied.
  static run_overview read(const path& directory,
                           const std::function<void(const run_overview&, const event&)>& also = {});

  /// The same, with no event applied yet.
  static run_overview before_events(const path& directory);

  void apply(const event& fact);

  path name() const { return process.is_view() ? path{process.store.value().url} : directory; }
  condition run_condition() const;
  bool is_stalled() const;
  /// If a trial that has not ended has made steps that are in no checkpoint: "did not save the steps after 10".
  std::optional<std::string> unsaved() const;

  /// Of all trials together.
  time_spent time() const;
  time_spent time(trial_id trial) const;
  /// The first in `trial_order`. While no trial has ended well, it is the best so far.
  std::optional<trial_id> leader() const;
  /// Of the ended trials, by rank. Empty without `sweep.repeats`.
  std::vector<trial_group> groups() const;
  /// Without the seed.
  json params_of(const trial_group& group) const;
  /// Ended trials by rank, then the others by how they stand.
  std::vector<trial_id> trial_order() const;
  condition trial_condition(trial_id trial) const;
  step_number step(trial_id trial) const;
  /// Where it is to end, as far as the journal knows.
  std::optional<step_number> last_step(trial_id trial) const;
  /// Each scorer's results at the trial's best step.
  std::map<job_id, metric_map> results_at_best(trial_id trial) const;
};

}  // namespace troupe
