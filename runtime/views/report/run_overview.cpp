#include "runtime/views/report/run_overview.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/journal/voiding.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

namespace {

condition condition_of(run_outcome outcome) {
  constexpr std::array all{condition::completed, condition::partial, condition::failed, condition::interrupted};
  return all.at(static_cast<std::size_t>(outcome));
}

condition condition_of(trial_outcome outcome) {
  constexpr std::array all{condition::completed, condition::early_stopped, condition::pruned, condition::diverged,
                           condition::failed};
  return all.at(static_cast<std::size_t>(outcome));
}

void keep_results_at(step_number step, const trial_state& state, trial_activity& trial) {
  trial.latest.clear();
  if (!state.checkpoints.contains(step)) return;
  for (const auto& [job, metrics] : state.checkpoints.at(step).results) trial.latest[job] = {job, step, metrics};
}

}  // namespace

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
  run_overview overview{.directory = directory};
  // Only until the journal has the config, since users may edit this file.
  overview.state.take_config(
      config_document::parse(read_whole(files, directory / layout::config), directory / layout::config).tree());
  return overview;
}

void run_overview::apply(const event& fact) {
  state.apply(fact);
  if (fact.as<events::run_started>() != nullptr)
    for (auto& [id, trial] : activity) trial.statuses.clear();
  if (!fact.trial) return;
  trial_activity& trial = activity[*fact.trial];
  if (const auto voided = voided_by(fact); voided && voided->results_too)
    keep_results_at(voided->after_step, state.trials.at(*fact.trial), trial);
  std::visit(
      overloaded{
          [&](const events::progress& e) {
            trial.progress = e;
            // It is the time of a step that is averaged, since that is what the time left is made of.
            trial.steps_per_sec =
                trial.steps_per_sec > 0 ? 1 / ((0.9 / trial.steps_per_sec) + (0.1 / e.steps_per_sec)) : e.steps_per_sec;
          },
          [&](const events::job_status& e) { trial.statuses[e.job] = {e.text, e.state}; },
          [&](const events::eval_started& e) { trial.statuses[e.job] = {fmt::format("working on step {}", e.step)}; },
          [&](const events::job_lost& e) {
            trial.statuses[e.job] = {e.action};
            ++trial.lost_jobs;
          },
          [&](const events::eval_done& e) {
            trial.latest[e.job] = e;
            trial.statuses[e.job] = {"ready", job_state::ready};
          },
          [&](const events::decode_done& e) {
            trial.latest[e.job] = {e.job, e.step, e.metrics, e.examples};
            trial.statuses[e.job] = {"ready", job_state::ready};
          },

          [&](const events::replay_differs& e) { trial.inexact_replay = trial.inexact_replay.value_or(e); },
          [&](const events::exported& e) {
            if (e.name == layout::final_export) trial.final_fingerprint = e.fingerprint;
          },
          [&](const events::trial_ended&) { trial.statuses.clear(); },
          [](const auto&) {},
      },
      fact.body);
}

condition run_overview::run_condition() const {
  if (state.ended) return condition_of(state.ended->outcome);
  return live ? condition::running : condition::killed;
}

std::vector<trial_id> run_overview::trial_order() const {
  std::vector<trial_id> order = ranked(state.ends(), state.objective && state.objective->maximise);
  for (const auto& [id, trial] : state.trials)
    if (!trial.ended) order.push_back(id);
  return order;
}

condition run_overview::trial_condition(trial_id trial) const {
  if (const auto& ended = state.trials.at(trial).ended) return condition_of(ended->outcome);
  return run_condition() == condition::running && !activity.at(trial).statuses.empty() ? condition::running
                                                                                       : condition::unfinished;
}

step_number run_overview::step(trial_id trial) const {
  const trial_state& known = state.trials.at(trial);
  if (known.ended) return known.ended->step;
  const step_number saved = known.newest_whole().value_or(0);
  const std::optional<events::progress>& progress = activity.at(trial).progress;
  // Of a trial that is not running, only what was saved is left.
  return trial_condition(trial) == condition::running && progress ? std::max(saved, progress->step) : saved;
}

std::optional<step_number> run_overview::last_step(trial_id trial) const {
  if (const auto& end = state.trials.at(trial).training_end) return end->step;
  if (const auto& progress = activity.at(trial).progress) return progress->last_step;
  const auto& started = state.trials.at(trial).started;
  return started ? started->last_step : std::nullopt;
}

}  // namespace troupe
