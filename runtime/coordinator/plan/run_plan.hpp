// What is fixed for one invocation of a run: its config, what was found in its data, and the command's options.
#pragma once

#include "messages/coordination.hpp"
#include "messages/jobs.hpp"
#include "runtime/core/config/run_config.hpp"
#include "runtime/core/config/secrets.hpp"

namespace troupe {

/// How long a worker may take to start. Loading LibTorch from a cold network disk is slow.
inline double start_timeout_secs(double hang_timeout_secs) { return std::max(hang_timeout_secs, 120.0); }

inline constexpr double longest_node_timeout_secs = 15;

/// How long a node may be silent. It is shorter than a hang, so that a lost node is not held against its jobs.
inline double node_timeout_secs(const recovery_config& recovery) {
  return std::clamp(recovery.hang_timeout_secs / 2, 1.0, longest_node_timeout_secs);
}

struct trial_plan {
  trial_id id = 0;
  trial_config config;
  std::string config_text;
  std::string stored_config_text;  // Without its secrets.
  json_text exported_task;
  bool has_secrets = false;
  events::trial_started start;
  std::vector<step_number> rungs;
  std::optional<double> timeout_secs;
  std::set<job_id> jobs;  // Those that this invocation runs.
  path run_directory;
  data_facts data;
  std::vector<std::string> code_files;
  script_context script;
  std::vector<int> own_slots;  // If the machine's queue has granted them.
  std::shared_ptr<const events::forked> fork;
  std::optional<script_facts> declared;
  std::optional<int> spare_from;  // As in `hire_worker`.

  hire_worker hiring(const attempt_id& attempt) const;
  bool is_only_watched() const { return declared && declared->is_only_watched(); }
};

/// Trials with the same key load the same files and code, so one inspection serves them all.
std::string inspection_key(const trial_config& config);

/// The first few trials of each inspection key, in the order of the trials.
std::vector<std::vector<trial_id>> trials_to_inspect(const run_config& config);

struct inspection {
  task_inspected found;
  trial_id trial = 0;  // Whose config it was.
};

struct run_plan {
  run_config config;
  path directory;
  std::map<std::string, inspection> inspections;  // By inspection key.
  std::vector<job_id> jobs;                       // Empty: all.
  int slots = 1;                                  // On this machine.
  bool listens = false;
  bool replicas_may_span = false;
  script_context script;  // But for where the code is, which `inputs` says.
  run_inputs inputs;
  bool accepts_changes = false;
  std::vector<std::string> changed_inputs;  // Since the run last went on.
  secret_store secrets;
  std::shared_ptr<const events::forked> fork;

  /// `earlier` is how the trial first started, whose searched and derived values stay. Throws `input_error`.
  trial_plan trial(trial_id id, const std::optional<events::trial_started>& earlier = {}) const;

  const task_inspected& inspected(const trial_config& trial) const {
    return inspections.at(inspection_key(trial)).found;
  }
  /// The files that an export gets, in a copy of the code that is relative to the run directory.
  std::vector<std::string> copied_code(const task_inspected& found, const path& copy) const;
  script_context context() const;
  /// The run's config.toml.
  json resolved() const;

  /// With the fingerprints of the data and code.
  events::run_started start_event(bool resumed) const;
};

/// Throws `input_error` if the config has no such job.
std::vector<job_id> jobs_named(const std::vector<std::string>& names, const trial_config& config);

}  // namespace troupe
