#include "runtime/views/dashboard/page_data.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"
#include "runtime/views/report/run_notes.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_points = 1000;  // In a curve.
constexpr std::size_t fewest_points = 50;
constexpr std::size_t points_in_all = 30'000;
constexpr std::size_t most_charts = 500;
constexpr std::size_t most_rows = 1000;
constexpr std::size_t most_rivals = 40;
constexpr std::size_t most_listed_incidents = 200;

page::trial_row trial_row_of(const run_overview& run, trial_id id) {
  const trial_state& trial = run.state.trials.at(id);
  return {id,
          run.trial_condition(id),
          run.step(id),
          run.last_step(id),
          trial.best(),
          trial.started ? trial.started->params : json_text{"{}"},
          trial.rollbacks_counted(),
          run.activity.at(id).lost_jobs};
}

page::shown_trial details_of(const run_history& history, trial_id id, const page_view& view, decode_shelf& decodes) {
  const run_overview& run = history.overview;
  const trial_state& trial = run.state.trials.at(id);
  const trial_activity& activity = run.activity.at(id);
  page::shown_trial shown{.row = {trial_row_of(run, id)},
                          .charts = {charts_of(history.trials.at(id), view.range)},
                          .reason = trial.ended ? trial.ended->reason : "",
                          .why = gist_of(trial_reason(run, id)),
                          .steps_per_sec = activity.steps_per_sec,
                          .time = row_of(run.time(id)),
                          .decodes = decodes.decodes_of(run, id, view.decodes)};
  if (activity.progress) shown.loss = activity.progress->loss;
  if (run.state.fork) shown.forked_at = run.state.fork->step;
  for (const events::rolled_back& rollback : trial.rollbacks) shown.rolled_back_to.push_back(rollback.to_step);
  for (const events::phase_began& next : trial.phases) shown.phases_after.push_back(next.step);
  for (const events::inputs_changed& change : run.accepted_changes)
    if (change.step) shown.changed_after.push_back(*change.step);
  for (const auto& [job, lane] : history.trials.at(id).lanes)
    shown.lanes.insert(job.trains() ? shown.lanes.begin() : shown.lanes.end(),
                       {job, lane.spans(run.last_time), lane.marks()});
  return shown;
}

std::vector<page::rival> rivals_of(const run_history& run, const std::vector<trial_id>& order, trial_id shown) {
  std::vector<page::rival> rivals;
  const std::optional<objective_config>& objective = run.overview.state.last_objective();
  if (!run.overview.state.sweep || !objective) return rivals;
  for (const trial_id id : order) {
    if (rivals.size() >= most_rivals && id != shown) continue;
    const auto& curves = run.trials.at(id).curves.by_metric;
    const auto metric = curves.find(objective->metric);
    const bool is_scored = metric != curves.end() && metric->second.contains(objective->job);
    rivals.push_back({id, {is_scored ? metric->second.at(objective->job).thinned(most_points / 10) : thin_curve{}}});
  }
  return rivals;
}

std::vector<page::incident> incidents_of(const run_overview& run, std::optional<std::int64_t> opened) {
  constexpr std::size_t longest_unopened = 2000;
  std::vector<page::incident> listed;
  std::size_t remaining = run.incidents.all().size();
  for (const auto& [id, one] : run.incidents.all()) {
    if (remaining-- > most_listed_incidents && id != opened) continue;
    page::incident& entry = listed.emplace_back(page::incident{id, one.title, {row_of(one)}});
    std::string& reason = entry.row.fields.reason;
    if (id != opened) {
      reason = abridged(reason, longest_unopened);
      continue;
    }
    page::incident_details& details = entry.details.emplace(page::incident_details{.stacks = whole_stacks(one.stacks)});
    if (one.trial)
      details.log = log_excerpt_of(run, *one.trial, one.job.value_or(trainer_job), one.occurrences.back().log_bytes);
    // A node's log is not in the run directory, and its reason is then all that there is of it.
    if (details.log && !details.log->lines.empty()) reason = without_log(reason);
  }
  return listed;
}

std::vector<std::string> notes_on(const run_overview& run, std::optional<trial_id> shown) {
  std::vector<std::string> notes;
  if (run.state.fork) notes.push_back(origin_text(*run.state.fork));
  for (const events::inputs_changed& change : run.accepted_changes) notes.push_back(change_text(change));
  if (run.process.store) notes.push_back(store_text(run));
  if (!shown) return notes;
  for (int number = 1; const events::phase_began& next : run.state.trials.at(*shown).phases)
    notes.push_back(fmt::format("phase {} began after step {}", ++number, next.step));
  std::ranges::move(usage_notes(run, *shown), std::back_inserter(notes));
  return notes;
}

page::chart usage_chart(const std::string& name, thin_curve line) {
  const bool is_memory = name == usage::host_memory || name == usage::gpu_memory;
  const auto scale = [&](std::optional<double>& value) {
    if (value) *value *= is_memory ? 1.0 / (1 << 30) : 100;
  };
  for (auto* values : {&line.values, &line.lows, &line.highs}) std::ranges::for_each(*values, scale);
  scale(line.latest);
  static const std::map<std::string, std::string> titles{{usage::data_wait, "waiting for data, % of a step"},
                                                         {usage::gpu_use, "GPU use, %"},
                                                         {usage::host_memory, "host memory, GiB"},
                                                         {usage::gpu_memory, "GPU memory, GiB"}};
  return {titles.contains(name) ? titles.at(name) : name, {{trainer_job.text(), {std::move(line)}}}};
}

}  // namespace

page::charts charts_of(const trial_history& trial, const curve_range& range, std::size_t overlaid) {
  const auto& metrics = trial.curves.by_metric;
  const std::size_t room = most_charts / overlaid;
  const std::size_t curves = overlaid * std::clamp<std::size_t>(metrics.size(), 1, room);
  const std::size_t points = std::clamp(points_in_all / curves, fewest_points, most_points);
  page::charts charts;
  for (const auto& [metric, jobs] : metrics) {
    const bool is_scored = !jobs.begin()->first.trains();
    const bool is_own = metric == trial_curves::loss || metric == trial_curves::learning_rate;
    if (charts.logged.size() >= (is_scored ? 2 * room : room) && !is_own && metric != trial_curves::speed) {
      ++charts.metrics_left_out;
      continue;
    }
    page::chart chart{metric == trial_curves::learning_rate || metric == trial_curves::speed ? spoken(metric) : metric};
    for (const auto& [job, values] : jobs)
      chart.series.insert(job.trains() ? chart.series.begin() : chart.series.end(),
                          {job.text(), {values.thinned(points, range)}});
    (metric == trial_curves::speed ? charts.measured : charts.logged).push_back(std::move(chart));
  }
  for (const auto& [name, values] : trial.curves.usage)
    charts.measured.push_back(usage_chart(name, values.thinned(points / 2, range)));
  return charts;
}

page::run page_of(const run_history& run, const page_view& view, decode_shelf& decodes) {
  const run_overview& overview = run.overview;
  const std::vector<trial_id> order = overview.trial_order();
  const std::optional<trial_id> leader = overview.leader();
  const std::optional<trial_id> shown = view.trial && run.trials.contains(*view.trial) ? view.trial : leader;
  const run_verdict verdict = verdict_of(overview);
  page::run all{.name = overview.name(),
                .outcome = overview.run_condition(),
                .verdict = verdict,
                .gist = gist_of(verdict.reason),
                .notes = notes_on(overview, shown),
                .started = overview.first_time,
                .moved = overview.last_time,
                .moved_text = clock_time(overview.last_time),
                .sweep = overview.state.sweep,
                .planned_trials = overview.state.started ? overview.state.started->trials : 0,
                .started_trials = order.size(),
                .leader = leader,
                .time = row_of(overview.time()),
                .incident_count = overview.incidents.count(),
                .incidents = incidents_of(overview, view.incident)};
  if (const auto& objective = overview.state.last_objective()) all.objective = {objective->name(), objective->metric};
  for (const auto& [name, node] : run.nodes)
    all.nodes.push_back({name, node.offer.labels, node.offer.slots, node.state});
  if (!shown) return all;
  if (all.outcome == condition::killed) all.last_log = log_excerpt_of(overview, *shown, trainer_job, std::nullopt);
  for (const trial_id id : order)
    if (all.trials.size() < most_rows || !overview.state.trials.at(id).ended || id == shown)
      all.trials.push_back(trial_row_of(overview, id));
  all.shown = details_of(run, *shown, view, decodes);
  all.groups = group_rows(overview);
  all.groups.resize(std::min(all.groups.size(), most_rows));
  all.rivals = rivals_of(run, order, *shown);
  return all;
}

}  // namespace troupe
