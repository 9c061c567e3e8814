#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/views/report/progress_panel.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {

int status_command(const std::string& directory, bool as_json) {
  // Asked first: a run that ends while its journal is being read is then not taken for a killed one.
  const bool live = run_lock::holder(directory).has_value();
  run_overview overview = run_overview::read(directory);
  overview.live = live;
  if (as_json) {
    print_result(summary_json(overview).dump(2, ' ', true, json::error_handler_t::replace) + "\n");
    return exit_done;
  }
  print_result(summary_text(overview, overview.state.trials.size()));
  // Unlike the live panel, this may scroll. Its text is printable already, and its colours have to stay.
  terminal screen = terminal_at(STDOUT_FILENO).value_or(terminal{.columns = 200});
  screen.rows = std::numeric_limits<int>::max();
  std::fputs(progress_panel(overview, screen).c_str(), stdout);
  return exit_done;
}

}  // namespace troupe
