#pragma once

#include "runtime/coordinator/trial/trial_ledger.hpp"

namespace troupe {

/// Whether a trial goes on: it has each result of the objective judged, by the early stopper and at the rungs.
class trial_verdict {
public:
  explicit trial_verdict(trial_ledger& ledger) : ledger_{ledger} {}

  void on(const result_accepted& accepted);
  void on(const stop_trial& stop);
  void on(const rung_verdict& verdict);

  void ask();
  /// At first, and after a rollback has voided results.
  void begin_judging();
  /// Call once the jobs have let go of what the stop voids.
  void record_stop();

  bool asking() const { return asking_; }
  /// The newest result is not judged yet.
  bool pending() const;
  /// The step at which the trial is to stop, while that is decided and not yet recorded.
  std::optional<step_number> stopping_at() const;
  bool prunes() const { return stop_ && stop_->outcome == trial_outcome::pruned; }
  /// The first rung that the trial has not been promoted at.
  std::optional<step_number> closed_rung() const;
  /// The same, if the trainer is to wait at that very step. Otherwise the first result after it counts.
  std::optional<step_number> rung_to_wait_at() const {
    return ledger_.objective_is_reported() ? std::nullopt : closed_rung();
  }
  /// Whether the trainer has to wait for a verdict after each checkpoint, since that may bring a result.
  bool judges_each_checkpoint() const {
    return ledger_.objective_is_reported() && (ledger_.config().early_stop || closed_rung());
  }
  step_number judged_through() const;
  /// The final checkpoint is whole, has all of its results, and nothing can move the end any more.
  bool is_complete() const;

private:
  const trial_state& state() const { return ledger_.state(); }

  bool is_at_rung(step_number step) const;

  trial_ledger& ledger_;
  step_number accepted_through_ = 0;
  bool asking_ = false;
  std::optional<events::discarded> stop_;
};

}  // namespace troupe
