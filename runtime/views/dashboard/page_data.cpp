#include "runtime/views/dashboard/page_data.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/views/dashboard/file_excerpts.hpp"
#include "runtime/views/report/status_json.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_points = 1000;  // In a curve.
constexpr std::size_t fewest_points = 50;
constexpr std::size_t points_in_all = 30'000;
constexpr std::size_t most_charts = 500;
constexpr std::size_t most_rows = 1000;
constexpr std::size_t most_rivals = 40;
constexpr std::size_t most_listed_incidents = 200;

json trial_row(const run_overview& run, trial_id id) {
  const trial_state& trial = run.state.trials.at(id);
  const trial_activity& activity = run.activity.at(id);
  return {{"trial", id},
          {"outcome", name_of(run.trial_condition(id))},
          {"step", run.step(id)},
          {"last_step", as_json(run.last_step(id))},
          {"best", as_json(trial.best())},
          {"params", trial.started ? as_json(trial.started->params) : json::object()},
          {"rollbacks", trial.rollbacks_counted()},
          {"lost_jobs", activity.lost_jobs}};
}

json lanes_of(const run_history& run, trial_id id) {
  json lanes = json::array();
  for (const auto& [job, lane] : run.trials.at(id).lanes)
    lanes.insert(job.trains() ? lanes.begin() : lanes.end(),
                 json{{"job", job.text()}, {"spans", lane.spans(run.overview.last_time)}, {"marks", lane.marks()}});
  return lanes;
}

json details_of(const run_history& run, trial_id id, const page_view& view) {
  const trial_state& trial = run.overview.state.trials.at(id);
  const trial_activity& activity = run.overview.activity.at(id);
  json details = trial_row(run.overview, id);
  details["reason"] = trial.ended ? trial.ended->reason : "";
  details["why"] = gist_of(trial_reason(run.overview, id));
  details["loss"] = activity.progress ? as_json(activity.progress->loss) : json{};
  details["steps_per_sec"] = activity.steps_per_sec;
  details["rolled_back_to"] = json::array();
  for (const events::rolled_back& rollback : trial.rollbacks) details["rolled_back_to"].push_back(rollback.to_step);
  details["phases_after"] = json::array();
  for (const events::phase_began& next : trial.phases) details["phases_after"].push_back(next.step);
  details["time"] = time_json(run.overview.time(id));
  details["lanes"] = lanes_of(run, id);
  details["decodes"] = decodes_data(run.overview, id, view.decodes);
  details.update(charts_data(run.trials.at(id), view.range));
  return details;
}

json rivals_of(const run_history& run, const std::vector<trial_id>& order, trial_id shown) {
  json rivals = json::array();
  const std::optional<objective_config>& objective = run.overview.state.last_objective();
  if (!run.overview.state.sweep || !objective) return rivals;
  for (const trial_id id : order) {
    if (rivals.size() >= most_rivals && id != shown) continue;
    const auto& curves = run.trials.at(id).curves.by_metric;
    const auto metric = curves.find(objective->metric);
    const bool is_scored = metric != curves.end() && metric->second.contains(objective->job);
    rivals.push_back(is_scored ? metric->second.at(objective->job).thinned(most_points / 10) : curve{}.thinned(1));
    rivals.back()["trial"] = id;
  }
  return rivals;
}

json incidents_of(const run_overview& run, std::optional<std::int64_t> opened) {
  constexpr std::size_t longest_unopened = 2000;
  json listed = json::array();
  std::size_t remaining = run.incidents.all().size();
  for (const auto& [id, one] : run.incidents.all()) {
    if (remaining-- > most_listed_incidents && id != opened) continue;
    json entry = incident_json(one);
    entry.update({{"id", id}, {"title", one.title}, {"gist", gist_of(one.reason)}});
    if (id == opened) {
      entry["log"] = log_data(run, one);
    } else {
      entry["reason"] = abridged(one.reason, longest_unopened);
    }
    listed.push_back(std::move(entry));
  }
  return listed;
}

}  // namespace

json charts_data(const trial_history& trial, const curve_range& range, std::size_t overlaid) {
  const auto& metrics = trial.curves.by_metric;
  const std::size_t room = most_charts / overlaid;
  const std::size_t curves = overlaid * std::clamp<std::size_t>(metrics.size(), 1, room);
  const std::size_t points = std::clamp(points_in_all / curves, fewest_points, most_points);
  json charts = json::array();
  json speed = json::array();
  std::size_t left_out = 0;
  for (const auto& [metric, jobs] : metrics) {
    const bool is_scored = !jobs.begin()->first.trains();
    const bool is_own = metric == trial_curves::loss || metric == trial_curves::learning_rate;
    if (charts.size() >= (is_scored ? 2 * room : room) && !is_own && metric != trial_curves::speed) {
      ++left_out;
      continue;
    }
    json series = json::array();
    for (const auto& [job, values] : jobs) {
      json line = values.thinned(points, range);
      line["name"] = job.text();
      series.insert(job.trains() ? series.begin() : series.end(), std::move(line));
    }
    const std::string name = metric == trial_curves::learning_rate ? "learning rate" : metric;
    (metric == trial_curves::speed ? speed : charts).push_back({{"metric", name}, {"series", std::move(series)}});
  }
  return {{"charts", std::move(charts)}, {"speed", std::move(speed)}, {"metrics_left_out", left_out}};
}

json page_data(const run_history& run, const page_view& view) {
  const run_overview& overview = run.overview;
  const std::vector<trial_id> order = overview.trial_order();
  const std::optional<objective_config>& objective = overview.state.last_objective();
  const run_verdict verdict = verdict_of(overview);
  json page{{"name", overview.name().string()},
            {"outcome", name_of(overview.run_condition())},
            {"verdict", as_json(verdict)},
            {"gist", gist_of(verdict.reason)},
            {"started", overview.first_time},
            {"moved", overview.last_time},
            {"sweep", overview.state.sweep},
            {"planned_trials", overview.state.started ? overview.state.started->trials : 0},
            {"started_trials", order.size()},
            {"objective", objective ? json{{"name", objective->name()}, {"metric", objective->metric}} : json{}},
            {"time", time_json(overview.time())},
            {"incident_count", overview.incidents.count()},
            {"incidents", incidents_of(overview, view.incident)},
            {"trials", json::array()},
            {"nodes", json::array()}};
  for (const auto& [name, node] : run.nodes)
    page["nodes"].push_back(
        {{"name", name}, {"labels", node.offer.labels}, {"slots", node.offer.slots}, {"state", node.state}});
  if (order.empty()) return page;
  const trial_id shown = view.trial && run.trials.contains(*view.trial) ? *view.trial : overview.leader().value();
  json& rows = page["trials"];
  for (const trial_id id : order)
    if (rows.size() < most_rows || !overview.state.trials.at(id).ended || id == shown)
      rows.push_back(trial_row(overview, id));
  page["shown"] = details_of(run, shown, view);
  json& groups = page["groups"] = groups_json(overview);
  if (groups.size() > most_rows) groups.erase(groups.begin() + most_rows, groups.end());
  page["rivals"] = rivals_of(run, order, shown);
  return page;
}

}  // namespace troupe
