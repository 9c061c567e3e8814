#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// What to do if a run's inputs have changed.
enum class on_changes { refuse, as_it_was, accept };

/// The run that a directory holds, as far as that can be compared with a command before any of the user's code is run.
class earlier_run {
public:
  /// None if no run has started there. It only reads. Throws `input_error` and `damaged_file`.
  static std::optional<earlier_run> in(const path& directory);

  const run_state& state() const { return state_; }
  /// Its config.toml.
  const json& stored() const { return stored_; }

  /// It has come to an end, and has no training that a retry would go on from.
  bool is_finished() const;

  /// Where they lie for this config. None if an earlier release has recorded too little.
  std::optional<run_inputs> inputs_for(const run_config& config) const;

  enum class likeness { another_run, continuable, same };
  /// Of the config, and of every input.
  likeness likeness_to(const run_config& config) const;

  /// Throws `input_error` if the config cannot be this run's. Returns whether the command leaves nothing to do.
  bool check_config(const run_config& config) const;

  /// The files that the run is to go on with, changed. Throws `input_error` if `way` does not allow for what has
  /// changed.
  std::vector<std::string> changes_to_accept(const run_config& config, on_changes way) const;

  /// What its script said of itself, for a command that has no need to ask again.
  task_inspected last_inspection() const;

private:
  std::vector<events::config_changed> config_changes(const run_config& config) const;
  bool would_end_sooner(const run_config& config) const;

  path directory_;
  run_state state_;
  json stored_;
};

}  // namespace troupe
