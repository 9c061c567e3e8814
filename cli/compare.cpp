#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/views/many_runs/run_tables.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {

int compare_command(const std::vector<std::string>& directories, bool as_json) {
  digested_runs runs{.directories = {directories.begin(), directories.end()}};
  for (const path& directory : runs.directories) runs.digests.push_back(digest_of(run_overview::read(directory)));
  print_result(as_json ? json_for_output(comparison_json(runs)) : comparison_text(runs));
  return exit_done;
}

}  // namespace troupe
