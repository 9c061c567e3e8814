#include "runtime/coordinator/startup/run_inspection.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// A worker knows keys but not lines.
input_error with_origin(const std::string& text, const std::string& key, const config_document& document) {
  return input_error{key.empty() ? text : document.origin(split(key, '.')) + ": " + text};
}

inspection inspect_one_of(const run_config& config, const std::vector<trial_id>& trials, const inspection_terms& terms,
                          const inspect_one& inspect) {
  std::optional<job_failed> first_failure;
  for (const trial_id id : trials) {
    const inspection_result result =
        inspect(config.trial(id), id == 0 ? terms : inspection_terms{terms.all_local, terms.script});
    if (const auto* found = std::get_if<task_inspected>(&result)) return {*found, id};
    const auto& failure = std::get<job_failed>(result);
    if (failure.kind == failure_kind::internal) throw internal_error{"a bug in troupe's inspection: " + failure.text};
    if (!first_failure) first_failure = failure;
    if (failure.kind != failure_kind::task_error && failure.kind != failure_kind::device_is_full) break;
  }
  throw with_origin(first_failure.value().text, first_failure->key, config.document());
}

void check_objective(const run_config& config, const task_inspected& found) {
  const std::optional<objective_config>& objective = config.first().objective;
  if (!objective || !found.metrics.contains(objective->job)) return;
  const std::vector<std::string>& known = found.metrics.at(objective->job);
  if (!known.empty() && std::ranges::count(known, objective->metric) == 0)
    throw input_error{config.document().origin({"objective", "metric"}) + ": objective.metric",
                      objective->job.text() + " does not report " + quoted_value(objective->metric),
                      suggestion(objective->metric, known)};
}

}  // namespace

bool varies_seed(const run_config& config) {
  return config.sweep() && config.first().engine() == engine_kind::script && config.params(0).contains("seed");
}

void check_script_takes_seed(const run_plan& plan, const inspection_terms& terms, const inspect_one& inspect) {
  const auto& [found, trial] = plan.inspections.at(inspection_key(plan.config.first()));
  json params = plan.config.params(trial);
  params["seed"] = plan.config.trial(trial).seed ^ 1;
  const inspection_result other = inspect(plan.config.with(params), {terms.all_local, terms.script});
  const auto* reseeded = std::get_if<task_inspected>(&other);
  if (reseeded != nullptr && reseeded->loop_seed == found.loop_seed)
    throw input_error{plan.config.document().origin({"sweep", "repeats"}) + ": sweep",
                      fmt::format("the script seeds PyTorch with {} whatever the trial's seed is, so the trials would "
                                  "not be independent",
                                  found.loop_seed),
                      R"(pass the seed on, as in task.args = ["--seed={seed}"]; or seed with troupe.job.seed; or )"
                      "remove the script's own seeding, since troupe has seeded it already"};
}

void inspect_plan(run_plan& plan, const inspection_terms& terms, const inspect_one& inspect) {
  for (const std::vector<trial_id>& trials : trials_to_inspect(plan.config)) {
    inspection done = inspect_one_of(plan.config, trials, terms, inspect);
    if (done.found.devices_wanted) {
      plan.config = plan.config.with_devices(*done.found.devices_wanted);
      done = inspect_one_of(plan.config, trials, {terms.all_local, terms.script}, inspect);
    }
    if (done.found.script && plan.inspections.empty()) plan.config = plan.config.with_declared(*done.found.script);
    check_objective(plan.config, done.found);
    plan.inspections[inspection_key(plan.config.trial(trials.front()))] = done;
  }
  try {
    for (trial_id id = 0; id < plan.config.trials_checked(); ++id) plan.trial(id);
  } catch (const input_error& error) {
    throw with_origin(error.what(), error.key(), plan.config.document());
  }
}

}  // namespace troupe
