#include "runtime/views/report/run_overview.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

run_overview run_overview::read(const path& directory) {
  run_overview overview = before_events(directory);
  read_journal(real_file_system(), directory / layout::journal, [&](const event& fact) { overview.apply(fact); });
  return overview;
}

run_overview run_overview::before_events(const path& directory) {
  file_system& files = real_file_system();
  if (!files.exists(directory / layout::journal) || !files.exists(directory / layout::config))
    throw input_error{directory.string(), "this is not a troupe run",
                      "name a directory that `troupe run` made, such as runs/NAME"};
  const json config =
      config_document::parse(read_whole(files, directory / layout::config), directory / layout::config).tree();
  run_overview overview{.directory = directory, .sweep = config.contains("sweep")};
  if (const json* metric = find_key(config, {"objective", "metric"})) {
    const auto name = metric->get<std::string>();
    overview.state.objective = {name.substr(0, name.find('/')), name.substr(name.find('/') + 1),
                                config["objective"].value("goal", "") == "max"};
  }
  return overview;
}

void run_overview::apply(const event& fact) {
  state.apply(fact);
  if (fact.as<events::run_started>() != nullptr)
    for (auto& [id, trial] : activity) trial.statuses.clear();
  if (!fact.trial) return;
  trial_activity& trial = activity[*fact.trial];
  std::visit(
      overloaded{
          [&](const events::progress& e) {
            trial.progress = e;
            // It is the time of a step that is averaged, since that is what the time left is made of.
            trial.steps_per_sec =
                trial.steps_per_sec > 0 ? 1 / ((0.9 / trial.steps_per_sec) + (0.1 / e.steps_per_sec)) : e.steps_per_sec;
          },
          [&](const events::job_status& e) { trial.statuses[e.job] = e.text; },
          [&](const events::eval_started& e) { trial.statuses[e.job] = fmt::format("working on step {}", e.step); },
          [&](const events::job_lost& e) {
            trial.statuses[e.job] = e.action;
            ++trial.lost_jobs;
          },
          [&](const events::eval_done& e) {
            trial.latest[e.job] = e;
            trial.statuses[e.job] = "ready";
          },
          [&](const events::decode_done& e) {
            trial.latest[e.job] = {e.job, e.step, e.metrics, e.examples};
            trial.statuses[e.job] = "ready";
          },
          [&](const events::discarded& e) {
            const trial_state& kept = state.trials.at(*fact.trial);
            trial.latest.clear();
            if (!kept.checkpoints.contains(e.after_step)) return;
            for (const auto& [job, metrics] : kept.checkpoints.at(e.after_step).results)
              trial.latest[job] = {job, e.after_step, metrics};
          },
          [&](const events::trial_ended&) { trial.statuses.clear(); },
          [](const auto&) {},
      },
      fact.body);
}

std::string run_overview::condition() const {
  if (state.ended) return std::string{name_of(state.ended->outcome)};
  return live ? "running" : "killed";
}

std::vector<trial_id> run_overview::trial_order() const {
  std::vector<trial_id> order = ranked(state.ends(), state.objective && state.objective->maximise);
  for (const auto& [id, trial] : state.trials)
    if (!trial.ended) order.push_back(id);
  return order;
}

std::string run_overview::condition(trial_id trial) const {
  if (const auto& ended = state.trials.at(trial).ended) return std::string{name_of(ended->outcome)};
  return condition() == "running" && !activity.at(trial).statuses.empty() ? "running" : "unfinished";
}

step_number run_overview::step(trial_id trial) const {
  const trial_state& known = state.trials.at(trial);
  if (known.ended) return known.ended->step;
  const step_number saved = known.newest_whole().value_or(0);
  const std::optional<events::progress>& progress = activity.at(trial).progress;
  // Of a trial that is not running, only what was saved is left.
  return condition(trial) == "running" && progress ? std::max(saved, progress->step) : saved;
}

step_number run_overview::last_step(trial_id trial) const {
  if (const auto& progress = activity.at(trial).progress) return progress->last_step;
  const auto& started = state.trials.at(trial).started;
  return started ? started->last_step : 0;
}

}  // namespace troupe
