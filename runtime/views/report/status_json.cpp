#include "runtime/views/report/status_json.hpp"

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
  for (const auto& [id, one] : run.incidents.all()) incidents.push_back(incident_json(one));
  const time_spent spent = run.time();
  const std::optional<objective_config>& objective = run.state.last_objective();
  const auto is_relaxed = [](const auto& trial) { return trial.second.relaxed.has_value(); };
  const bool can_resume =
      !(run.state.started && run.state.started->script && run.state.started->script->is_only_watched());
  return {{"format", status_format},
          {"outcome", name_of(run.run_condition())},
          {"reason", run.state.ended ? run.state.ended->reason : ""},
          {"exact", run.state.is_exact()},
          {"byte_exact", run.state.is_exact() && can_resume && std::ranges::none_of(run.state.trials, is_relaxed)},
          {"can_resume", can_resume},
          {"objective",
           objective ? json{{"metric", objective->name()}, {"goal", objective->maximise ? "max" : "min"}} : json{}},
          {"best_trial", run.state.ended ? as_json(run.state.ended->best_trial) : json{}},
          {"trials", std::move(trials)},
          {"groups", groups_json(run)},
          {"verdict", as_json(verdict_of(run))},
          {"job",
           run.process.job ? json{{"id", run.process.job->job.id}, {"reason", run.process.job->job.reason}} : json{}},
          {"store", store_json(run)},
          {"moved", run.last_time},
          {"goodput", as_json(spent.goodput())},
          {"time", time_json(spent)},
          {"incidents", std::move(incidents)}};
}

json groups_json(const run_overview& run) {
  json groups = json::array();
  for (trial_group& group : run.groups()) {
    std::ranges::sort(group.trials);
    groups.push_back({{"params", run.params_of(group)},
                      {"trials", group.trials},
                      {"mean", as_json(group.mean)},
                      {"std", as_json(group.spread)},
                      {"clean", group.clean}});
  }
  return groups;
}

json time_json(const time_spent& spent) {
  json seconds = json::object();
  for (const auto& [use, amount] : spent.parts()) seconds[std::string{name_of(use)}] = amount;
  return seconds;
}

}  // namespace troupe
