#pragma once

#include <deque>

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

struct checkpoint_record {
  checkpoint_kind kind = checkpoint_kind::scheduled;
  std::vector<checkpoint_file> files;
  bool damaged = false;
  std::map<job_id, metric_map> results;
  std::set<job_id> skipped_by;

  bool scheduled() const { return kind == checkpoint_kind::scheduled; }
};

struct job_record {
  int attempts = 0;
  step_number last_result = 0;  // Results come in step order, so nothing up to here is still owed.
  std::map<step_number, metric_map> results;
};

/// What the journal says about one trial. It changes only by `apply`, so replaying the journal rebuilds it exactly.
struct trial_state {
  /// If exporting falls this far behind the gains, it passes over the older ones.
  static constexpr std::size_t gains_remembered = 4;
  static constexpr std::size_t losses_remembered = 256;

  std::optional<events::trial_started> started;
  std::map<step_number, checkpoint_record> checkpoints;  // Those on disk.
  std::optional<step_number> furthest_saved;             // Of all that there have been.
  std::map<job_id, job_record> jobs;
  std::vector<events::rolled_back> rollbacks;
  std::vector<score> results;  // Of the objective.
  std::deque<score> gains;     // The newest strict gains among them.
  std::map<step_number, events::rung_judged> rungs;
  std::map<std::string, step_number> exports;
  std::optional<events::training_ended> training_end;
  std::map<step_number, double> losses;  // The newest logged ones, which a replay has to give again.
  std::string replay_terms;
  std::vector<events::not_exact> inexact;
  std::optional<events::kernels_relaxed> relaxed;
  std::set<job_id> moved_inline;
  std::vector<events::phase_began> phases;  // All but the first.
  bool last_step_has_moved = false;
  std::set<std::string> warnings;
  bool script_finished = false;
  std::optional<events::halted> halt;
  std::optional<events::discarded> stop;
  std::optional<events::trial_ended> ended;

  void apply(const event_body& fact, const std::optional<objective_config>& first_objective);

  /// Works out `results` and `gains` anew, for an objective that was chosen after some results had come.
  void rescore(const std::optional<objective_config>& first_objective);

  /// That of the phase under way, where `first` is the first one's.
  const std::optional<objective_config>& objective_now(const std::optional<objective_config>& first) const {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): every event asks, so it is not copied.
    return phases.empty() ? first : phases.back().objective;
  }
  /// The last step of the phase before the one under way.
  step_number phase_start() const { return phases.empty() ? 0 : phases.back().step; }

  std::optional<score> best() const;
  checkpoint_ref checkpoint(step_number step) const { return {step, checkpoints.at(step).files}; }
  /// The names of the files of all the checkpoints on disk.
  std::set<std::string_view> files_in_use() const;
  jump_map jumps() const;
  /// A rollback that takes the place of a narrower one counts with that one.
  std::int64_t rollbacks_counted() const;
  step_number last_result(const job_id& job) const;

  /// Whether `job` has yet to evaluate or skip the checkpoint at `step`.
  bool owes(const job_id& job, step_number step) const;
  /// Every checkpoint that `job` owes, oldest first.
  std::vector<step_number> owed(const job_id& job) const;

  bool is_whole(step_number step) const;
  /// The newest whole checkpoint of either kind that is not after `step`.
  std::optional<step_number> newest_whole(step_number step = std::numeric_limits<step_number>::max()) const;
};

}  // namespace troupe
