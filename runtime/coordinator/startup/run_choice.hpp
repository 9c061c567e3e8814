#pragma once

#include "runtime/coordinator/startup/run_request.hpp"

namespace troupe {

struct chosen_directory {
  path directory;
  std::string notice;  // If the user may have expected another.
};

/// The directory that the command means: its --dir, or else the one of runs/NAME, runs/NAME-2 and so on that holds its
/// run, or that it is to start. With `is_submission`, runs that were submitted with other arguments are passed over.
/// Throws `input_error`.
chosen_directory directory_for(const run_request& arguments, bool is_submission = false);

/// For a run that is known from its store: --dir, or else the one that `is_the_run`, or else one that is free.
path directory_holding(const run_request& arguments, const std::function<bool(const path&)>& is_the_run);

}  // namespace troupe
