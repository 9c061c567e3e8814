#include "runtime/views/report/summary.hpp"

#include <fmt/ranges.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/views/report/event_lines.hpp"
#include "runtime/views/report/run_notes.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe {
namespace {

using table_rows = std::vector<std::vector<std::string>>;

/// "2 h 3 min: 91% training, 6% restarts, 3% repeated steps".
std::string time_text(const time_spent& spent) {
  std::vector<std::string> shares;
  for (const auto& [use, seconds] : spent.parts())
    if (const double percent = 100 * seconds / spent.total(); percent >= 0.5 || use == time_use::training)
      shares.push_back(fmt::format("{:.0f}% {}", percent, spoken(name_of(use))));
  return time_span(spent.total()) + ": " + joined(shares);
}

table_rows trial_details(const run_overview& run, trial_id id) {
  const trial_state& trial = run.state.trials.at(id);
  const trial_activity& activity = run.activity.at(id);
  table_rows rows;
  step_number first = 1;
  for (int number = 0; const events::phase_began& next : trial.phases) {
    const std::string best =
        next.best ? fmt::format("; best {:.4g} at step {}", next.best->value, next.best->step) : "";
    rows.push_back({fmt::format("phase {}", ++number), fmt::format("steps {} to {}{}", first, next.step, best)});
    first = next.step + 1;
  }
  if (!trial.phases.empty())
    rows.push_back({fmt::format("phase {}", trial.phases.size() + 1), fmt::format("from step {}", first)});
  if (const auto best = trial.best()) {
    rows.push_back({"best", fmt::format("step {}, by {}", best->step, run.state.last_objective().value().name())});
    for (const auto& [job, metrics] : run.results_at_best(id))
      rows.push_back({"  " + job.text(), metrics_text(metrics)});
  }
  bool headed = false;
  for (const auto& [job, result] : activity.latest) {
    if (result.step < first || (trial.best() && trial.best()->step == result.step)) continue;
    if (!headed) rows.push_back({"latest", ""});
    headed = true;
    rows.push_back({"  " + job.text(), fmt::format("{}  (step {})", metrics_text(result.metrics), result.step)});
  }
  if (trial.halt && !trial.ended) rows.push_back({"halted", trial.halt->reason});
  if (!trial.rollbacks.empty() || activity.lost_jobs > 0)
    rows.push_back(
        {"trouble", counted(trial.rollbacks_counted(), "rollback") + ", " + counted(activity.lost_jobs, "lost job")});
  if (const time_spent spent = run.time(id); spent.goodput()) rows.push_back({"time", time_text(spent)});
  for (const std::string& note : usage_notes(run, id)) rows.push_back({"note", note});
  const std::optional<script_facts>& script = run.state.started.value().script;
  if (script && !script->exact)
    rows.push_back({"not exact", "the script says exact=False, so replays were not compared"});
  if (trial.relaxed) rows.push_back({"not byte-exact", relaxation_text(*trial.relaxed)});
  for (const char* name : {layout::best_export, layout::final_export}) {
    const path folder = run.name() / layout::export_folder(id, name);
    // A script's export has a file for each module.
    if (trial.exports.contains(name))
      rows.push_back({fmt::format("{} weights", name), script ? folder : folder / layout::weights});
  }
  return rows;
}

std::string single_trial_text(const run_overview& run) {
  const trial_state& trial = run.state.trials.at(0);
  const std::string outcome = spoken(name_of(trial.ended ? run.trial_condition(0) : run.run_condition()));
  const std::optional<step_number> last = trial.ended ? std::nullopt : run.last_step(0);
  const char* exactness = run.state.is_exact() ? "" : ", and is not exact";
  const std::string goal = last ? fmt::format(" of {}", *last) : "";
  return fmt::format("{}: {} at step {}{}{}\n{}", run.name().string(), outcome, run.step(0), goal, exactness,
                     table_text(trial_details(run, 0)));
}

std::string groups_text(const run_overview& run, std::size_t most) {
  const auto shown = [](const std::optional<double>& value) { return value ? fmt::format("{:.4g}", *value) : "-"; };
  table_rows rows{{"rank", "mean", "std", "trials", "params"}};
  for (const trial_group& group : run.groups())
    if (rows.size() <= most)
      rows.push_back(
          {std::to_string(rows.size()), shown(group.mean), shown(group.spread),
           fmt::format("{}{}", fmt::join(group.trials, " "), group.clean ? "" : " (" + why_last(group) + ")"),
           params_text(json_text{to_text(run.params_of(group))})});
  return rows.size() == 1
             ? ""
             : fmt::format("each configuration over its {} seeds:\n{}", run.state.repeats, table_text(rows));
}

std::string sweep_text(const run_overview& run, std::size_t most_trials) {
  const std::vector<trial_id> order = run.trial_order();
  std::map<std::string, int> tally;
  table_rows rows{{"rank", "trial", run.state.last_objective() ? run.state.last_objective()->name() : "best", "at step",
                   "outcome", "steps", "params"}};
  for (const trial_id id : order) {
    const trial_state& trial = run.state.trials.at(id);
    ++tally[spoken(name_of(run.trial_condition(id)))];
    if (rows.size() > most_trials) continue;
    const std::optional<score> best = trial.best();
    rows.push_back({trial.ended ? std::to_string(rows.size()) : "-", std::to_string(id),
                    best ? fmt::format("{:.4g}", best->value) : "-", best ? std::to_string(best->step) : "-",
                    spoken(name_of(run.trial_condition(id))), std::to_string(run.step(id)),
                    trial.started ? params_text(trial.started->params) : ""});
  }
  std::vector<std::string> counts;
  counts.reserve(tally.size());
  for (const auto& [outcome, count] : tally) counts.push_back(fmt::format("{} {}", count, outcome));
  std::string text =
      fmt::format("{}: {}; {} of {} trials started ({})\n{}", run.name().string(), name_of(run.run_condition()),
                  order.size(), run.state.started.value().trials, joined(counts), table_text(rows));
  if (const auto& script = run.state.started->script; script && !script->exact)
    text += "not exact: the script says exact=False, so replays were not compared\n";
  if (order.size() > most_trials)
    text += fmt::format("  ... and {} more; `troupe status` lists them all\n", order.size() - most_trials);
  text += groups_text(run, most_trials);
  if (const time_spent spent = run.time(); spent.goodput()) text += "the trials' time, " + time_text(spent) + "\n";
  if (run.state.ended && run.state.ended->best_trial && run.state.ended->outcome != run_outcome::interrupted)
    text += fmt::format("the weights and config of trial {} are in {}\n", *run.state.ended->best_trial,
                        (run.name() / layout::winner).string());
  return text;
}

std::string inexactness_text(const run_overview& run, std::size_t most) {
  if (run.state.is_exact()) return "";
  std::vector<std::string> lines;
  for (const auto& [id, trial] : run.state.trials)
    for (const events::not_exact& each : trial.inexact)
      if (lines.size() < most) lines.push_back(fmt::format("{}\n  fix: {}\n", inexactness_of(run, id, each), each.fix));
  return joined(lines, "");
}

std::string watching_text(const run_overview& run) {
  if (!run.state.started || !run.state.started->script || !run.state.started->script->is_only_watched()) return "";
  const script_facts& script = *run.state.started->script;
  return fmt::format("this script was only watched, and cannot be resumed or rolled back, since {}\n{}",
                     script.why_only_watched,
                     script.framework.empty() ? R"(  fix: let troupe turn its loop:
    + import troupe
    - for epoch in range(epochs):
    -     for batch in loader:
    + for step, batch in troupe.steps(loader, state={"model": model, "optimizer": optimizer}, max_epochs=epochs):
    +     step.log(loss=loss)  # After the update.
)"
                                              : "");
}

}  // namespace

std::string table_text(const table_rows& rows, std::string_view indent) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line{indent};
    for (std::size_t column = 0; column < row.size(); ++column)
      line += fmt::format("{:{}}  ", row[column], widths[column]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string why_last(const trial_group& group) {
  return fmt::format("{} of {} count; a configuration with a failed or diverged trial ranks last", group.counted,
                     group.trials.size());
}

std::string store_text(const run_overview& run) {
  const store_state& store = run.process.store.value();
  if (store.is_view)
    return fmt::format("this is the store's copy, of {}; `troupe pull` fetches its files", clock_time(store.time));
  const store_lag lag = lag_of(run);
  if (!lag.is_behind) return store.url + " has all of the run";
  const std::string since = store.time > 0 ? "was last written at " + clock_time(store.time) : "has nothing yet";
  return fmt::format("{} is {} behind, and {}{}", store.url,
                     lag.steps > 0 ? counted(lag.steps, "saved step") : "a little", since,
                     store.problem.empty() ? "" : ": " + gist_of(store.problem));
}

store_lag lag_of(const run_overview& run) {
  const store_state& store = run.process.store.value();
  store_lag lag;
  if (store.is_view) return lag;
  for (const auto& [id, trial] : run.state.trials)
    lag.steps += std::max<step_number>(
        0, trial.newest_whole().value_or(0) - (store.steps.contains(id) ? store.steps.at(id) : 0));
  lag.is_behind = !store.is_current(run.directory);
  return lag;
}

std::string summary_text(const run_overview& run, std::size_t most) {
  const run_verdict verdict = verdict_of(run);
  std::string text;
  if (run.state.trials.empty() || !run.state.started) {
    text = fmt::format("{}: {}, with no trial started\n", run.name().string(), name_of(run.run_condition()));
  } else {
    text = run.state.sweep ? sweep_text(run, most) : single_trial_text(run);
  }
  if (run.state.fork) text += origin_text(*run.state.fork) + "\n";
  if (run.process.job && !run.process.job->job.waits) text += "it runs in " + run.process.job->text() + "\n";
  if (run.process.store) text += store_text(run) + "\n";
  text += incidents_text(run.incidents, run.state.sweep, most);
  text += inexactness_text(run, most) + watching_text(run);
  if (verdict.word == condition::not_exact) return text;
  if (!verdict.reason.empty() && verdict.word != condition::interrupted)
    text += (verdict.word == condition::stalled ? "stalled: " : "reason: ") + verdict.reason + "\n";
  if (!verdict.advice.empty()) text += verdict.advice + "\n";
  if (!verdict.command.empty()) text += "  a command for that: " + verdict.command + "\n";
  return text;
}

std::vector<std::string> closing_warnings(const run_overview& run) {
  if (!run.state.started || (!run.state.started->script && run.state.repeats == 1)) return {};
  std::map<std::string, trial_id> by_weights;
  for (const auto& [id, activity] : run.activity) {
    if (activity.final_fingerprint.empty()) continue;
    const trial_id twin = by_weights.try_emplace(activity.final_fingerprint, id).first->second;
    const json own = as_json(run.state.trials.at(id).started.value().params);
    const json other = as_json(run.state.trials.at(twin).started.value().params);
    std::vector<std::string> keys;
    for (const auto& [key, value] : own.items())
      if (other.value(key, json{}) != value && (key.starts_with("task.") || key == "seed")) keys.push_back(key);
    if (keys == std::vector<std::string>{"seed"})
      return {fmt::format(
          "trials {} and {} ended with the same weights under different seeds, so their spread says nothing: "
          "your code seeds itself; remove that, since troupe has seeded it already",
          twin, id)};
    if (!keys.empty())
      return {fmt::format(
          "trials {} and {} ended with the same weights, though they differ in {}: the script has ignored that", twin,
          id, joined(keys))};
  }
  return {};
}

}  // namespace troupe
