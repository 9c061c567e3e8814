#pragma once

#include "runtime/coordinator/startup/run_request.hpp"

namespace troupe {

struct chosen_directory {
  path directory;
  std::string notice;  // If the user may have expected another.
};

/// The directory that the command means: its --dir, or else the one of runs/NAME, runs/NAME-2 and so on that holds its
/// run, or that it is to start. Throws `input_error`.
chosen_directory directory_for(const run_request& arguments);

}  // namespace troupe
