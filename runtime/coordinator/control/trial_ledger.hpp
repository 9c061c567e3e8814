#pragma once

#include "messages/coordination.hpp"
#include "messages/jobs.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

using order = std::variant<hire_worker, release_worker, start_job, train_until, roll_back, save_resume_checkpoint,
                           checkpoint_saved, stop_job, rendezvous_entry, judge_result, judge_rung, export_checkpoint,
                           abort_run, trial_finished>;

/// The orders may go out only after the commit, and every commit before it, has been carried out.
struct decisions {
  commit record;
  std::vector<order> orders;
};

/// A trial's state, with the decisions that have not been handed over yet. The state changes only by recording an
/// event, so it is always what a replay of the journal would give.
class trial_ledger {
public:
  trial_ledger(trial_id trial, trial_state state, std::optional<objective_config> objective)
      : trial_{trial}, state_{std::move(state)}, objective_{std::move(objective)} {}

  const trial_state& state() const { return state_; }

  void record(event_body fact, double time = 0) {
    state_.apply(fact, objective_);
    pending_.record.events.push_back({std::move(fact), trial_, time});
  }

  commit& files() { return pending_.record; }
  void send(order message) { pending_.orders.push_back(std::move(message)); }
  decisions take() { return std::exchange(pending_, {}); }

private:
  trial_id trial_;
  trial_state state_;
  std::optional<objective_config> objective_;
  decisions pending_;
};

}  // namespace troupe
