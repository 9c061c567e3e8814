#pragma once

#include "runtime/coordinator/startup/run_request.hpp"

namespace troupe {

/// All that `troupe submit` was given, for its job to go by. It may hold secrets, so only its owner can read it.
struct submitted_run {
  static constexpr const char* file_name = "command.json";

  int format = 1;
  std::string folder;  // The command's working folder.
  config_arguments config;
  bool trust_network = false;
  bool accepts_changes = false;
  int starts_before = 0;  // Of the run, when it was submitted.
  std::string code_root;
  std::vector<std::string> code_files;
  int nodes = 1;
  int gpus = 0;  // On each.
  int slot_jobs = 1;
  int slots_a_trial = 1;
  int save_secs = 90;
  std::vector<std::string> slot_options;  // For `sbatch`, of each further job of a sweep.

  int slots_a_job() const { return std::max(gpus, slots_a_trial); }

  /// Writes it into the run's directory, with a copy of the code and the settings as they are now.
  void save(const path& directory, const code_snapshot& code);
  /// What its job runs. `starts` is how often the run has started by now.
  run_request request_for(const path& directory, int starts) const;
};

/// Throws `input_error` if the config's store holds a run that began with other code, unless `way` says what to do.
/// The job would go on with the old code, and only its own log would say so.
void check_code_against_store(const run_config& config, const code_snapshot& code, on_changes way);

/// The project's code, and the files of settings beside it. Nothing is run to find them.
code_snapshot snapshot_for_later(const run_config& config);

}  // namespace troupe
