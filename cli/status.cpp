#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/report/summary.hpp"
#include "runtime/storage/run_lock.hpp"

namespace troupe {

int status_command(const std::string& directory, bool as_json) {
  // Asked first: a run that ends while its journal is being read is then not taken for a killed one.
  const bool live = run_lock::holder(directory).has_value();
  run_overview overview = run_overview::read(directory);
  overview.live = live;
  print_result(as_json ? summary_json(overview).dump(2, ' ', true, json::error_handler_t::replace) + "\n"
                       : summary_text(overview, overview.state.trials.size()));
  return exit_done;
}

}  // namespace troupe
