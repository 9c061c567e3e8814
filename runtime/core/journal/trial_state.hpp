#pragma once

#include <deque>

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

struct checkpoint_record {
  checkpoint_kind kind = checkpoint_kind::scheduled;
  bool damaged = false;
  std::map<std::string, metric_map> results;  // By job.
  std::set<std::string> skipped_by;

  bool scheduled() const { return kind == checkpoint_kind::scheduled; }
};

struct job_record {
  int attempts = 0;
  step_number last_result = 0;  // Results come in step order, so nothing up to here is still owed.
};

/// What the journal says about one trial. It changes only by `apply`, so replaying the journal rebuilds it exactly.
struct trial_state {
  /// If exporting falls this far behind the gains, it passes over the older ones.
  static constexpr std::size_t gains_remembered = 4;

  std::optional<events::trial_started> started;
  std::map<step_number, checkpoint_record> checkpoints;  // Those on disk.
  std::map<std::string, job_record> jobs;
  std::vector<events::rolled_back> rollbacks;
  std::vector<score> results;  // Of the objective.
  std::deque<score> gains;     // The newest strict gains among them.
  std::map<step_number, events::rung_judged> rungs;
  std::map<std::string, step_number> exports;
  std::optional<events::halted> halt;
  std::optional<events::discarded> stop;
  std::optional<events::trial_ended> ended;

  void apply(const event_body& fact, const std::optional<objective_config>& objective);

  std::optional<score> best() const;
  jump_map jumps() const;
  step_number last_result(const std::string& job) const;

  /// Whether `job` has yet to evaluate or skip the checkpoint at `step`.
  bool owes(const std::string& job, step_number step) const;
  /// Every checkpoint that `job` owes, oldest first.
  std::vector<step_number> owed(const std::string& job) const;

  bool is_whole(step_number step) const;
  /// The newest whole checkpoint of either kind that is not after `step`.
  std::optional<step_number> newest_whole(step_number step = std::numeric_limits<step_number>::max()) const;
};

}  // namespace troupe
