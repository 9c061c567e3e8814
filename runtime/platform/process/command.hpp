#pragma once

#include <string>
#include <vector>

namespace troupe {

struct command_result {
  bool success = false;
  bool has_started = true;
  std::string output;  // With its errors, or why it did not run.
};

/// Runs another program, without a shell, and waits for it for a minute at most.
command_result run_command_line(const std::vector<std::string>& words, const std::string& input = "");

}  // namespace troupe
