#include "runtime/views/report/run_overview.hpp"

#include <fstream>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/journal/voiding.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"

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

/// Does `work` on the trial's account, and charges what that loses to the incidents that are to blame.
template <class Work>
void book_time(trial_activity& trial, incident_list& incidents, Work work) {
  const double lost = trial.time.lost();
  const double waited = trial.time.waited();
  work();
  if (trial.setback) incidents.charge(*trial.setback, trial.time.lost() - lost);
  if (!trial.scorer_setbacks.empty())
    incidents.charge(trial.scorer_setbacks.begin()->second, trial.time.waited() - waited);
}

void account_for(const event& fact, trial_activity& trial, incident_list& incidents) {
  book_time(trial, incidents, [&] { trial.time.advance(fact.time); });
  if (std::optional<incident> found = incident_in(fact)) {
    found->occurrences.front().elapsed = trial.time.elapsed();
    const job_id job = found->job.value_or(trainer_job);
    const std::int64_t id = incidents.add(std::move(*found));
    if (job.trains()) {
      trial.setback = id;
    } else {
      trial.scorer_setbacks[job] = id;
    }
  }
  book_time(trial, incidents, [&] { trial.time.apply(fact); });
  if (const auto* status = fact.as<events::job_status>(); status != nullptr && status->state == job_state::ready)
    trial.scorer_setbacks.erase(status->job);
  if (fact.as<events::progress>() != nullptr || fact.as<events::trial_ended>() != nullptr) trial.setback.reset();
}

/// For an event of the whole run, before its state has it.
void account_for(const event& fact, run_overview& run) {
  const bool starts = fact.as<events::run_started>() != nullptr;
  const bool killed = starts && run.state.started && !run.state.ended;
  std::optional<incident> found = killed ? coordinator_killed(fact, run.last_time) : incident_in(fact);
  if (!starts && fact.as<events::run_ended>() == nullptr) {
    if (found) run.incidents.add(std::move(*found));
    return;
  }
  for (auto& [id, trial] : run.activity) {
    book_time(trial, run.incidents, [&, &time = trial.time] { time.advance(starts ? run.last_time : fact.time); });
    trial.time.close();
    trial.scorer_setbacks.clear();
  }
  if (!found) return;
  if (const auto* end = fact.as<events::run_ended>(); end != nullptr && !end->aborted)
    if (const auto unsaved = run.unsaved()) found->occurrences.front().action = "stopped, but " + *unsaved;
  if (!run.state.sweep && run.activity.contains(0)) {
    found->trial = 0;
    found->occurrences.front().step = run.state.trials.at(0).newest_whole();
    found->occurrences.front().elapsed = run.activity.at(0).time.elapsed();
  }
  const std::int64_t setback = run.incidents.add(std::move(*found));
  for (auto& [id, trial] : run.activity)
    if (!run.state.trials.at(id).ended) trial.setback = setback;
}

void note_usage(const events::progress& progress, trial_activity& trial) {
  for (const auto& [name, value] : progress.usage) {
    weighted_sum& total = trial.usage[name];
    total = {total.sum + value, total.weight + 1};
    if (name != usage::host_memory) continue;
    trial.memory = {progress.step, value};
    if (total.weight == 3) trial.settled_memory = trial.memory;
  }
}

/// As if all had ended where they stand.
std::vector<trial_id> by_standing(const run_state& state) {
  trial_ends standings = state.ends();
  for (const auto& [id, trial] : state.trials) standings.try_emplace(id, events::trial_ended{.best = trial.best()});
  return ranked(standings, state.last_objective() && state.last_objective()->maximise, state.repeats);
}

void note_time(const event& fact, run_overview& run) {
  constexpr double fading = 0.99;
  if (run.first_time == 0) run.first_time = fact.time;
  if (fact.as<events::run_started>() != nullptr) {
    run.last_time = fact.time;
    run.usual_silence = 0;
    run.has_progressed = false;
  }
  // The silence that ends in a loss was a hang, and is no measure of what is usual.
  if (fact.as<events::job_lost>() == nullptr && run.waiting_for.empty())
    run.usual_silence = std::max(fading * run.usual_silence, fact.time - run.last_time);
  run.has_progressed = run.has_progressed || fact.as<events::progress>() != nullptr;
  run.last_time = std::max(run.last_time, fact.time);
}

}  // namespace

run_process run_process::of(const path& directory) {
  run_process process{.job = active_job::of(directory, true), .store = store_state::of(directory)};
  const std::optional<run_lock::process> holder = run_lock::holder(directory);
  // The answer about the job may be some seconds old.
  if (holder && process.job && process.job->has_run) process.job->job.waits = false;
  process.live = holder || process.job || (process.store && process.store->is_live);
  if (!holder) return process;
  std::string status;
  std::getline(std::ifstream{fmt::format("/proc/{}/stat", holder->pid)}, status);
  // The state follows the program's name, which is in brackets.
  const std::size_t name_end = status.rfind(')');
  process.pid = holder->pid;
  process.suspended = name_end != std::string::npos && status.compare(name_end, 3, ") T") == 0;
  return process;
}

path shown_name(const path& directory) {
  const std::optional<store_state> store = store_state::of(directory);
  return store && store->is_view ? path{store->url} : directory;
}

run_overview run_overview::read(const path& directory,
                                const std::function<void(const run_overview&, const event&)>& also) {
  const run_process process = run_process::of(directory);
  run_overview overview = before_events(directory);
  overview.process = process;
  if (!real_file_system().exists(directory / layout::journal)) return overview;
  read_journal(real_file_system(), directory / layout::journal, [&](const event& fact) {
    overview.apply(fact);
    if (also) also(overview, fact);
  });
  return overview;
}

run_overview run_overview::before_events(const path& directory) {
  file_system& files = real_file_system();
  const bool has_begun = files.exists(directory / layout::journal) && files.exists(directory / layout::config);
  if (!has_begun && batch_record<queued_job>(directory)) return {.directory = directory};
  if (!has_begun)
    throw input_error{directory.string(), "this is not a troupe run",
                      "name a directory that `troupe run` made, such as runs/NAME"};
  run_overview overview{.directory = directory};
  // Only until the journal has the config, since users may edit this file.
  overview.state.take_config(
      config_document::parse(read_whole(files, directory / layout::config), directory / layout::config).tree());
  return overview;
}

std::optional<std::string> run_overview::unsaved() const {
  for (const auto& [id, trial] : state.trials) {
    const step_number saved = trial.newest_whole().value_or(0);
    if (trial.ended || trial.halt || activity.at(id).reached <= saved) continue;
    return fmt::format("did not save {}steps after {}", state.sweep ? fmt::format("trial {}'s ", id) : "the ", saved);
  }
  return std::nullopt;
}

void run_overview::apply(const event& fact) {
  if (!fact.trial) account_for(fact, *this);
  note_time(fact, *this);
  state.apply(fact);
  if (const auto* waiting = fact.as<events::queue_waiting>()) waiting_for = waiting->reason;
  if (fact.as<events::slots_taken>() != nullptr || fact.as<events::run_started>() != nullptr) waiting_for.clear();
  if (fact.as<events::run_started>() != nullptr)
    for (auto& [id, trial] : activity) trial.statuses.clear();
  if (const auto* change = fact.as<events::inputs_changed>()) accepted_changes.push_back(*change);
  if (!fact.trial) return;
  trial_activity& trial = activity[*fact.trial];
  if (const auto voided = voided_by(fact)) trial.reached = trial.told_step = voided->after_step;
  account_for(fact, trial, incidents);
  if (const auto voided = voided_by(fact); voided && voided->results_too)
    keep_results_at(voided->after_step, state.trials.at(*fact.trial), trial);
  std::visit(
      overloaded{
          [&](const events::progress& e) {
            trial.progress = e;
            trial.reached = trial.told_step = e.step;
            note_usage(e, trial);
            // It is the time of a step that is averaged, since that is what the time left is made of.
            trial.steps_per_sec =
                trial.steps_per_sec > 0 ? 1 / ((0.9 / trial.steps_per_sec) + (0.1 / e.steps_per_sec)) : e.steps_per_sec;
          },
          [&](const events::step_reached& e) { trial.reached = trial.told_step = e.step; },
          [&](const events::job_status& e) { trial.statuses[e.job] = {e.text, e.state}; },
          [&](const events::eval_started& e) { trial.statuses[e.job] = {fmt::format("working on step {}", e.step)}; },
          [&](const events::job_lost& e) {
            trial.statuses[e.job] = {e.action};
            ++trial.lost_jobs;
            // A trainer that was lost as it saved may not have said how far it had come.
            const bool was_saving = e.fate == job_fate::stopped || e.fate == job_fate::killed_unsaved;
            if (e.job.trains()) trial.reached = std::max(e.step, trial.reached + (was_saving ? 1 : 0));
          },
          [&](const events::eval_done& e) {
            trial.latest[e.job] = e;
            trial.statuses[e.job] = {"ready", job_state::ready};
          },
          [&](const events::decode_done& e) {
            trial.latest[e.job] = {e.job, e.step, e.metrics, e.examples};
            trial.statuses[e.job] = {"ready", job_state::ready};
          },

          [&](const events::exported& e) {
            if (e.name == layout::final_export) trial.final_fingerprint = e.fingerprint;
          },
          [&](const events::trial_ended&) { trial.statuses.clear(); },
          [](const auto&) {},
      },
      fact.body);
}

condition run_overview::run_condition() const {
  if (!damage.empty()) return condition::unreadable;
  if (process.job && process.job->job.waits) return process.job->has_run ? condition::requeued : condition::pending;
  if (process.job && !state.is_over()) return condition::running;
  if (state.ended) return condition_of(state.ended->outcome);
  return process.live ? condition::running : condition::killed;
}

bool run_overview::is_stalled() const {
  const double least_secs = has_progressed ? 20 : 60;  // Until a step is logged, nobody knows how long one takes.
  // A store is always somewhat behind, and a job may have only just started.
  return run_condition() == condition::running && state.started && !process.is_view() && !state.ended &&
         (process.suspended ||
          (waiting_for.empty() && unix_time() - last_time > std::max(least_secs, 3 * usual_silence)));
}

time_spent run_overview::time() const {
  time_spent all;
  for (const auto& [id, trial] : activity) all += time(id);
  return all;
}

time_spent run_overview::time(trial_id trial) const {
  const time_account& account = activity.at(trial).time;
  return trial_condition(trial) == condition::unfinished ? account.spent_through(step(trial)) : account.spent();
}

std::optional<trial_id> run_overview::leader() const {
  if (state.trials.empty()) return std::nullopt;
  const trial_id first = trial_order().front();
  const std::optional<events::trial_ended>& end = state.trials.at(first).ended;
  return end && is_clean(end->outcome) && end->best ? first : by_standing(state).front();
}

std::vector<trial_group> run_overview::groups() const {
  if (state.repeats == 1) return {};
  return ranked_groups(state.ends(), state.last_objective() && state.last_objective()->maximise, state.repeats);
}

json run_overview::params_of(const trial_group& group) const {
  json params = as_json(state.trials.at(group.trials.front()).started.value().params);
  params.erase("seed");
  return params;
}

std::vector<trial_id> run_overview::trial_order() const {
  std::vector<trial_id> order =
      ranked(state.ends(), state.last_objective() && state.last_objective()->maximise, state.repeats);
  if (order.size() == state.trials.size()) return order;
  for (const trial_id id : by_standing(state))
    if (!state.trials.at(id).ended) order.push_back(id);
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
  // Of a trial that is not running, only what was saved is left.
  return trial_condition(trial) == condition::running ? std::max(saved, activity.at(trial).told_step) : saved;
}

std::optional<step_number> run_overview::last_step(trial_id trial) const {
  if (const auto& end = state.trials.at(trial).training_end) return end->step;
  if (const auto& progress = activity.at(trial).progress) return progress->last_step;
  const auto& started = state.trials.at(trial).started;
  return started ? started->last_step : std::nullopt;
}

std::map<job_id, metric_map> run_overview::results_at_best(trial_id trial) const {
  const trial_state& known = state.trials.at(trial);
  const std::optional<score> best = known.best();
  if (!best || !known.checkpoints.contains(best->step)) return {};
  return known.checkpoints.at(best->step).results;
}

}  // namespace troupe
