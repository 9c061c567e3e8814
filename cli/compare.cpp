#include <list>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/views/many_runs/run_tables.hpp"
#include "runtime/views/report/status_json.hpp"

namespace troupe {

int compare_command(const std::vector<std::string>& places, bool as_json) {
  std::list<stored_view> views;
  std::vector<run_overview> runs;
  runs.reserve(places.size());
  for (const std::string& place : places)
    runs.push_back(run_overview::read(is_url(place) ? views.emplace_back(place, files_for(view_needs::code)).folder()
                                                    : path{place}));
  print_result(as_json ? json_for_output(comparison_json(runs)) : comparison_text(runs));
  return exit_done;
}

}  // namespace troupe
