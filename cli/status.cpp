#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/views/report/curves.hpp"
#include "runtime/views/report/progress_panel.hpp"
#include "runtime/views/report/status_json.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {
namespace {

json status_with_curves(const path& directory) {
  std::map<trial_id, trial_curves> trials;
  json status = summary_json(run_overview::read(directory, [&](const run_overview& run, const event& fact) {
    if (!fact.trial) return;
    const double elapsed = run.activity.at(*fact.trial).time.elapsed();
    trials[*fact.trial].apply(fact, elapsed, run.state.fork);
  }));
  json curves = json::array();
  for (const auto& [id, trial] : trials)
    for (const auto& [metric, jobs] : trial.by_metric)
      for (const auto& [job, values] : jobs) {
        curves.push_back({{"trial", id}, {"job", job.text()}, {"metric", metric}});
        curves.back().update(values.whole());
      }
  status["curves"] = std::move(curves);
  return status;
}

}  // namespace

int status_command(const std::string& place, bool as_json, bool with_curves) {
  std::optional<stored_view> view;
  const path directory =
      is_url(place) ? view.emplace(place, files_for(view_needs::nothing_more)).folder() : path{place};
  if (with_curves) {
    print_result(json_for_output(status_with_curves(directory), -1));
    return exit_done;
  }
  const run_overview overview = run_overview::read(directory);
  if (as_json) {
    print_result(json_for_output(summary_json(overview)));
    return exit_done;
  }
  print_result(summary_text(overview, std::numeric_limits<std::size_t>::max()));
  // Unlike the live panel, this may scroll. Its text is printable already, and its colours have to stay.
  terminal screen = terminal_at(STDOUT_FILENO).value_or(terminal{.columns = 200});
  screen.rows = std::numeric_limits<int>::max();
  std::fputs(progress_panel(overview, screen).c_str(), stdout);
  return exit_done;
}

}  // namespace troupe
