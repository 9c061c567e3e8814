#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// How the inputs of several runs differ. Each list of values has one for each run.
struct input_differences {
  using values = std::vector<std::optional<std::string>>;

  std::vector<std::string> code;                               // The names of the files.
  std::map<std::string, std::map<std::string, values>> files;  // The others, with the keys that differ in each.
  std::map<std::string, values> versions;                      // The commit's, and the packages'.
};

input_differences compare_inputs(const std::vector<run_overview>& runs);

}  // namespace troupe
