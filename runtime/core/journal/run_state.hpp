#pragma once

#include "runtime/core/journal/ranking.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

/// What the journal says about the whole run.
struct run_state {
  std::optional<objective_config> objective;
  std::optional<objective_config> later_objective;  // Of the latest phase that any trial has begun.
  bool sweep = false;
  int repeats = 1;
  std::optional<events::run_started> started;  // The latest start.
  int first_format = events::journal_format;   // That of the first start.
  std::optional<json_text> config;
  std::map<trial_id, trial_state> trials;
  std::optional<events::run_ended> ended;
  std::optional<events::forked> fork;
  std::optional<run_inputs> inputs;
  int times_changed = 0;  // How often changed inputs were accepted.

  /// The one that the run's result goes by.
  const std::optional<objective_config>& last_objective() const {
    return later_objective ? later_objective : objective;
  }
  /// Whether it has ended in a way that a kill, a signal or the disk had no part in.
  bool is_over() const;

  /// False if some trial's result may not be its script's own, unless the script accepts that.
  bool is_exact() const;

  /// Takes the objective, and whether this is a sweep, from a resolved config.
  void take_config(const json& resolved);
  void apply(const event& fact);
  trial_ends ends() const;
};

}  // namespace troupe
