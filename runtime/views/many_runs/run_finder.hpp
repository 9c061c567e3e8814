#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

bool holds_run(const path& directory);

struct found_runs {
  std::vector<path> directories;
  bool is_complete = true;  // False if the search was given up.
};

/// The folder itself if it is a run, and those a few levels below it. A run that links lead to as well counts once.
found_runs find_runs(const path& folder);

}  // namespace troupe
