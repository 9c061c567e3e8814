#pragma once

#include "cli/commands.hpp"

namespace troupe {

/// The directory that the command means: its --dir, or else the one of runs/NAME, runs/NAME-2 and so on that holds its
/// run, or that it is to start. Throws `input_error`.
path directory_for(const run_arguments& arguments);

}  // namespace troupe
