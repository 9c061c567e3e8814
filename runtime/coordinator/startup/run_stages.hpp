// From a command to an open run, in four stages. Each returns what the next one takes, and throws `input_error` if the
// command is wrong. Only the last writes to the run directory.
#pragma once

#include "runtime/coordinator/inputs/input_pinning.hpp"
#include "runtime/coordinator/startup/run_fork.hpp"
#include "runtime/coordinator/startup/run_inspection.hpp"
#include "runtime/coordinator/startup/run_opening.hpp"
#include "runtime/coordinator/startup/run_request.hpp"
#include "runtime/core/storage/run_lock.hpp"

namespace troupe {

struct loaded_run {
  double began = 0;
  std::unique_ptr<run_lock> lock;  // Null while the directory holds no run.
  std::optional<earlier_run> earlier;
  std::optional<run_fork> fork;
  run_plan plan;
};

/// Reads the config, and whatever run the directory holds.
loaded_run load_run(const run_request& request, const path& directory);

/// Where a command's jobs get their code and files.
enum class input_source {
  as_they_are,
  pinned_copies,
  none_needed,  // The script has finished, and is not started again.
};

struct settled_run {
  loaded_run run;
  input_source source = input_source::as_they_are;
  std::optional<run_inputs> earlier_inputs;
  std::vector<std::string> changed;  // Since the run last went on.
  std::string notice;
};

/// Compares the run's inputs with what is on disk, and decides which to go on with. `slots_here` is what this machine
/// offers unless the request says otherwise.
settled_run settle_inputs(loaded_run run, const run_request& request, int slots_here);

/// What the inspection needs other processes for.
struct inspection_tools {
  /// Starts so many workers ahead of need, and returns how to ask one.
  std::function<inspect_one(const run_plan&, int workers)> start_workers;
  std::function<std::string(const path& folder)> git_commit_of;
};

struct inspected_run {
  loaded_run run;
  std::optional<input_pinning> pinning;  // What is to be copied into the run directory.
};

/// Has workers load the data and the task, which completes the plan.
inspected_run inspect_run(settled_run settled, const run_request& request, const inspection_tools& tools);

/// The same for `troupe check`, which has no run.
run_plan inspect_config(run_config config, const inspection_tools& tools);

struct ready_run {
  std::unique_ptr<run_lock> lock;
  std::shared_ptr<const run_plan> plan;
  opened_run opened;  // With no store if there is nothing to do.
  std::vector<std::string> export_warnings;
};

/// Journals the start, pins the inputs, and mends damaged exports. `recall` sees each of the run's events.
ready_run open_inspected(inspected_run inspected, const std::function<void(const event&)>& recall);

}  // namespace troupe
