#pragma once

#include "runtime/coordinator/inputs/code_snapshot.hpp"
#include "runtime/coordinator/plan/run_plan.hpp"

namespace troupe {

/// Takes a command's inputs as they are when it begins. Its jobs read them from a copy in the run directory, so the
/// user can go on editing.
class input_pinning {
public:
  /// Before the inspection. `earlier` are the inputs of a run that is continued, which has had `times_changed` changes.
  input_pinning(const trial_config& config, const std::optional<run_inputs>& earlier, int times_changed,
                file_contents frozen = {});

  /// Adds what the inspections have imported and read, and fills in the plan's inputs and what its jobs need for them.
  void complete(run_plan& plan);
  void write(file_system& files, const path& run_directory) const {
    snapshot_.write(files, run_directory / inputs_.copy);
  }

private:
  void add(const std::string& file, input_kind kind);
  /// Returns whether what the inspection has read is what is pinned.
  bool take(task_inspected& found);

  run_inputs inputs_;
  code_snapshot snapshot_;
  int times_changed_;
};

}  // namespace troupe
