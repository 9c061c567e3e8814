#pragma once

#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

struct wanted_export {
  std::string name;
  step_number step = 0;

  bool operator==(const wanted_export&) const = default;
};

struct export_needs {
  std::vector<wanted_export> missing;  // In the order in which to make them.
  std::vector<std::string> surplus;
};

/// `final_step` is set once the trial has come to a clean end.
export_needs exports_needed(const trial_state& state, const trial_config& config, step_number judged_through,
                            std::optional<step_number> final_step);

}  // namespace troupe
