#pragma once

#include "messages/coordination.hpp"
#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/coordinator/policy/successive_halving.hpp"
#include "runtime/coordinator/scheduling/trial_supplies.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// Which trial gets the next free slot, which go on past a rung, and how the run ends.
class trial_queue {
public:
  trial_queue(const run_plan& plan, run_state state);

  /// A trial to start now, if there is one and room for it.
  std::optional<trial_id> upcoming();
  /// What to ask the search, if it has yet to choose the upcoming trial's values.
  std::optional<search_request> question() const;
  void on_chosen(const json_text& values) { chosen_[next_ / repeats()] = values; }
  /// How the upcoming trial first started, or what the search has chosen for it.
  std::optional<events::trial_started> known_start() const;
  /// Starts the upcoming trial.
  trial_state take();
  void on_finished(const trial_finished& finished);
  bool promotes(trial_id trial, score result) { return halving_.value().promotes(trial, result); }
  void on_node(const events::node_joined& offer);
  void on_node(const events::node_lost& loss) { node_slots_.erase(loss.node); }
  void interrupt() { interrupted_ = true; }

  /// No more trials will start, and those that run should stop.
  bool closed() const { return interrupted_ || too_many_failed(); }
  bool idle() const { return running_ == 0; }

  /// Once idle and with nothing next.
  events::run_ended conclusion() const;
  /// What belongs in best/, if anything.
  std::optional<export_winner> winner(const events::run_ended& conclusion) const;

private:
  bool too_many_failed() const;
  std::int64_t capacity() const;

  int repeats() const { return sweep_ ? sweep_->repeats : 1; }

  const run_config& config_;
  int trials_;
  train_config train_;
  std::map<std::string, int> node_slots_;  // Of the nodes that a trainer may use.
  std::optional<sweep_config> sweep_;
  bool maximise_;
  std::map<trial_id, trial_state> unfinished_;
  trial_ends ends_;
  std::map<std::int64_t, json_text> chosen_;  // By point, if a search chooses.
  std::optional<successive_halving> halving_;
  trial_id next_ = 0;
  int running_ = 0;
  std::int64_t failures_ = 0;
  bool interrupted_ = false;
};

}  // namespace troupe
