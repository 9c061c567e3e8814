#pragma once

#include <limits>
#include <variant>

#include "messages/coordination.hpp"
#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/coordinator/policy/rollback_rule.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

/// The early stopper begins again, from these results.
struct restart_judging {
  objective_config objective;
  std::vector<score> results;
};

using order =
    std::variant<hire_worker, release_worker, start_job, train_until, roll_back, save_resume_checkpoint,
                 checkpoint_saved, stop_job, rendezvous_entry, judge_result, judge_rung, export_checkpoint, abort_run,
                 trial_finished, result_given, park_trainer, finish_training, restart_judging, examine_step>;

/// The orders may go out only after the commit, and every commit before it, has been carried out.
struct decisions {
  commit record;
  std::vector<order> orders;
};

inline constexpr step_number never = std::numeric_limits<step_number>::max();

/// A trial's plan and its journalled state, with the decisions that have not been handed over yet. The state changes
/// only by recording an event, so it is always what a replay of the journal would give.
class trial_ledger {
public:
  trial_ledger(trial_plan plan, trial_state state) : plan_{std::move(plan)}, state_{std::move(state)} {}

  const trial_plan& plan() const { return plan_; }
  const trial_config& config() const { return plan_.config; }
  const trial_state& state() const { return state_; }

  const std::optional<objective_config>& objective() const { return state_.objective_now(plan_.config.objective); }
  /// Whether its results come with the trainer's checkpoints, and only with some of those.
  bool objective_is_reported() const {
    return objective() && (!state_.phases.empty() || !plan_.config.scorers.contains(objective()->job));
  }
  rollback_rule rollbacks() const { return {plan_.config.recovery, state_, plan_.fork.get()}; }

  /// The step of the final checkpoint. `never` until that is known.
  step_number end_step() const {
    if (state_.stop) return state_.stop->after_step;
    if (state_.training_end) return state_.training_end->step;
    return state_.last_step_has_moved ? never : plan_.start.last_step.value_or(never);
  }

  /// Each thing is said once.
  void record_inexact(const events::not_exact& finding) {
    constexpr std::size_t most = 20;
    const auto is_same = [&](const events::not_exact& known) {
      return known.cause == finding.cause && (known.name == finding.name || known.cause == inexact_cause::replay);
    };
    if (state_.inexact.size() < most && std::ranges::none_of(state_.inexact, is_same)) record(finding);
  }

  /// Whether a script's code after its loop has yet to run, should the trial complete or stop early.
  bool has_code_to_finish() const {
    const bool pruned = state_.stop && state_.stop->outcome == trial_outcome::pruned;
    return plan_.config.engine() == engine_kind::script && !state_.script_finished && !pruned && !state_.halt;
  }

  void record(event_body fact, double time = 0) {
    state_.apply(fact, plan_.config.objective);
    pending_.record.events.push_back({std::move(fact), plan_.id, time});
  }

  commit& files() { return pending_.record; }
  void send(order message) { pending_.orders.push_back(std::move(message)); }
  decisions take() { return std::exchange(pending_, {}); }

  /// Nothing more is decided after either of these.
  void abort(const std::string& reason) { close(abort_run{reason}); }
  void close(order last_message) {
    closed_ = true;
    send(std::move(last_message));
  }
  bool closed() const { return closed_; }

private:
  trial_plan plan_;
  trial_state state_;
  decisions pending_;
  bool closed_ = false;
};

}  // namespace troupe
