#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// Writes again the exports that the journal names and the disk has lost, before any job runs.
class export_repair {
public:
  struct outcome {
    std::vector<std::string> mended;  // Folders, relative to the run.
    std::vector<std::string> lost;
  };

  /// Sees the journal, as the run is opened.
  void recall(const event& fact);
  outcome mend(file_system& files, const run_plan& plan, const run_state& state) const;

private:
  bool mend_export(file_system& files, const run_plan& plan, trial_id id, const trial_state& trial,
                   const std::string& name) const;

  struct written {
    std::string fingerprint;
    std::string code;  // Its fingerprint.
    std::string code_copy;
  };

  written now_;  // Of the command that the journal has come to.
  std::map<std::pair<trial_id, std::string>, written> exports_;
};

}  // namespace troupe
