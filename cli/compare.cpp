#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/views/many_runs/run_tables.hpp"
#include "runtime/views/report/status_json.hpp"

namespace troupe {

int compare_command(const std::vector<std::string>& directories, bool as_json) {
  std::vector<run_overview> runs;
  runs.reserve(directories.size());
  for (const std::string& directory : directories) runs.push_back(run_overview::read(directory));
  print_result(as_json ? json_for_output(comparison_json(runs)) : comparison_text(runs));
  return exit_done;
}

}  // namespace troupe
