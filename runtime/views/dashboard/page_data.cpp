#include "runtime/views/dashboard/page_data.hpp"

#include "runtime/core/storage/run_layout.hpp"
#include "runtime/views/report/decode_samples.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_points = 1000;
constexpr std::size_t most_rows = 1000;
constexpr std::size_t most_rivals = 40;
constexpr std::size_t most_samples = 50;

json trial_row(const run_overview& run, trial_id id) {
  const trial_state& trial = run.state.trials.at(id);
  const trial_activity& activity = run.activity.at(id);
  return {{"trial", id},
          {"outcome", name_of(run.trial_condition(id))},
          {"step", run.step(id)},
          {"last_step", as_json(run.last_step(id))},
          {"best", as_json(trial.best())},
          {"params", trial.started ? as_json(trial.started->params) : json::object()},
          {"rollbacks", trial.rollbacks.size()},
          {"lost_jobs", activity.lost_jobs}};
}

json lanes_of(const run_history& run, trial_id id) {
  json lanes = json::array();
  for (const auto& [job, lane] : run.trials.at(id).lanes) {
    json spans = json::array();
    json marks = json::array();
    for (const job_lane::span& span : lane.spans) spans.push_back(as_json(span));
    for (const job_lane::mark& mark : lane.marks) marks.push_back(as_json(mark));
    if (lane.open) spans.back()["end"] = run.last_time;
    lanes.insert(job.trains() ? lanes.begin() : lanes.end(),
                 json{{"job", job.text()}, {"spans", std::move(spans)}, {"marks", std::move(marks)}});
  }
  return lanes;
}

json decodes_of(const run_overview& run, trial_id id) {
  json decodes = json::array();
  for (const auto& [job, result] : run.activity.at(id).latest) {
    if (!job.decodes() || job.name.find('/') != std::string::npos) continue;
    const auto samples = read_decode_samples(run.directory / layout::decode(id, job, result.step), most_samples);
    decodes.push_back({{"job", job.text()}, {"step", result.step}, {"rows", as_json(samples)}});
  }
  return decodes;
}

json details_of(const run_history& run, trial_id id) {
  const trial_state& trial = run.overview.state.trials.at(id);
  const trial_activity& activity = run.overview.activity.at(id);
  json details = trial_row(run.overview, id);
  details["reason"] = trial.ended ? trial.ended->reason : "";
  details["loss"] = activity.progress ? as_json(activity.progress->loss) : json{};
  details["steps_per_sec"] = activity.steps_per_sec;
  details["rolled_back_to"] = json::array();
  for (const events::rolled_back& rollback : trial.rollbacks) details["rolled_back_to"].push_back(rollback.to_step);
  details["charts"] = json::array();
  for (const auto& [metric, curves] : run.trials.at(id).charts) {
    json series = json::array();
    for (const auto& [job, values] : curves)
      series.insert(job.trains() ? series.begin() : series.end(),
                    json{{"name", job.text()}, {"points", values.thinned(most_points)}});
    details["charts"].push_back({{"metric", metric}, {"series", std::move(series)}});
  }
  details["lanes"] = lanes_of(run, id);
  details["decodes"] = decodes_of(run.overview, id);
  return details;
}

json rivals_of(const run_history& run, const std::vector<trial_id>& order, trial_id shown) {
  json rivals = json::array();
  for (const trial_id id : order) {
    if (rivals.size() >= most_rivals && id != shown) continue;
    curve results;
    for (const score& result : run.overview.state.trials.at(id).results) results.add(result.step, result.value);
    rivals.push_back({{"trial", id}, {"points", results.thinned(most_points / 10)}});
  }
  return rivals;
}

}  // namespace

json page_data(const run_history& run, std::optional<trial_id> wanted) {
  const run_overview& overview = run.overview;
  const std::vector<trial_id> order = overview.trial_order();
  const std::optional<objective_config>& objective = overview.state.objective;
  json page{{"name", overview.directory.string()},
            {"outcome", name_of(overview.run_condition())},
            {"sweep", overview.state.sweep},
            {"planned_trials", overview.state.started ? overview.state.started->trials : 0},
            {"started_trials", order.size()},
            {"objective", objective ? json{{"name", objective->name()}, {"metric", objective->metric}} : json{}},
            {"trials", json::array()},
            {"nodes", json::array()}};
  for (const auto& [name, node] : run.nodes)
    page["nodes"].push_back(
        {{"name", name}, {"labels", node.offer.labels}, {"slots", node.offer.slots}, {"state", node.state}});
  if (order.empty()) return page;
  json& rows = page["trials"];
  for (const trial_id id : order)
    if (rows.size() < most_rows || !overview.state.trials.at(id).ended) rows.push_back(trial_row(overview, id));
  const trial_id shown = wanted && run.trials.contains(*wanted) ? *wanted : order.front();
  page["shown"] = details_of(run, shown);
  page["rivals"] = overview.state.sweep ? rivals_of(run, order, shown) : json::array();
  return page;
}

}  // namespace troupe
