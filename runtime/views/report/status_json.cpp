#include "runtime/views/report/status_json.hpp"

#include "runtime/views/report/run_notes.hpp"
#include "runtime/views/report/summary.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe {
namespace {

constexpr int status_format = 1;

json trial_json(const run_overview& run, trial_id id) {
  const trial_state& trial = run.state.trials.at(id);
  const trial_activity& activity = run.activity.at(id);
  json jobs = json::object();
  if (run.trial_condition(id) == condition::running)
    for (const auto& [job, status] : activity.statuses) jobs[job.text()] = status.text;
  return {{"trial", id},
          {"outcome", name_of(run.trial_condition(id))},
          {"reason", trial.ended ? trial.ended->reason : ""},
          {"step", run.step(id)},
          {"params", trial.started ? as_json(trial.started->params) : json::object()},
          {"best", as_json(trial.best())},
          {"metrics", as_json(run.results_at_best(id))},
          {"latest", as_json(activity.latest)},
          {"progress", as_json(activity.progress)},
          {"jobs", std::move(jobs)},
          {"rollbacks", trial.rollbacks_counted()},
          {"not_exact", as_json(trial.inexact)},
          {"kernels_relaxed", as_json(trial.relaxed)},
          {"phases", as_json(trial.phases)},
          {"lost_jobs", activity.lost_jobs},
          {"notes", usage_notes(run, id)},
          {"exports", as_json(trial.exports)},
          {"goodput", as_json(run.time(id).goodput())}};
}

json store_json(const run_overview& run) {
  if (!run.process.store) return {};
  const store_state& store = *run.process.store;
  const store_lag lag = lag_of(run);
  return {{"url", store.url},
          {"written", store.time > 0 ? json(store.time) : json{}},
          {"behind", lag.is_behind},
          {"steps_behind", lag.steps},
          {"problem", store.problem}};
}

}  // namespace

std::string json_for_output(const json& value, int indent) {
  return value.dump(indent, ' ', true, json::error_handler_t::replace) + "\n";
}

json summary_json(const run_overview& run) {
  json trials = json::array();
  for (const trial_id id : run.trial_order()) trials.push_back(trial_json(run, id));
  json incidents = json::array();
  for (const auto& [id, one] : run.incidents.all()) {
    incidents.push_back(as_json(row_of(one)));
    incidents.back().update({{"autopsy", as_json(one.autopsy)}, {"stacks", as_json(one.stacks)}});
  }
  const std::optional<events::forked>& fork = run.state.fork;
  const time_spent spent = run.time();
  const std::optional<objective_config>& objective = run.state.last_objective();
  const auto is_relaxed = [](const auto& trial) { return trial.second.relaxed.has_value(); };
  const bool can_resume =
      !(run.state.started && run.state.started->script && run.state.started->script->is_only_watched());
  return {
      {"format", status_format},
      {"outcome", name_of(run.run_condition())},
      {"reason", run.state.ended ? run.state.ended->reason : ""},
      {"exact", run.state.is_exact()},
      {"byte_exact", run.state.is_exact() && can_resume && std::ranges::none_of(run.state.trials, is_relaxed)},
      {"can_resume", can_resume},
      {"objective",
       objective ? json{{"metric", objective->name()}, {"goal", objective->maximise ? "max" : "min"}} : json{}},
      {"best_trial", run.state.ended ? as_json(run.state.ended->best_trial) : json{}},
      {"trials", std::move(trials)},
      {"groups", as_json(group_rows(run))},
      {"forked", fork ? json{{"parent", fork->parent}, {"trial", fork->parent_trial}, {"step", fork->step}} : json{}},
      {"verdict", as_json(verdict_of(run))},
      {"job",
       run.process.job ? json{{"id", run.process.job->job.id}, {"reason", run.process.job->job.reason}} : json{}},
      {"store", store_json(run)},
      {"moved", run.last_time},
      {"goodput", as_json(spent.goodput())},
      {"time", as_json(row_of(spent))},
      {"incidents", std::move(incidents)}};
}

std::vector<group_row> group_rows(const run_overview& run) {
  std::vector<group_row> rows;
  for (trial_group& group : run.groups()) {
    std::ranges::sort(group.trials);
    rows.push_back({{to_text(run.params_of(group))},
                    group.trials,
                    group.mean,
                    group.spread,
                    group.clean,
                    group.counted,
                    group.clean ? "" : why_last(group)});
  }
  return rows;
}

time_row row_of(const time_spent& spent) {
  using enum time_use;
  return {spent[training], spent[checkpoints], spent[evalers],   spent[rungs_and_nodes],
          spent[restarts], spent[repeated],    spent[discarded], spent[start_and_end]};
}

}  // namespace troupe
