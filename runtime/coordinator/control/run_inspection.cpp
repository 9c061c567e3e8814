#include "runtime/coordinator/control/run_inspection.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// A worker knows keys but not lines.
input_error with_origin(const std::string& text, const std::string& key, const config_document& document) {
  return input_error{key.empty() ? text : document.origin(split(key, '.')) + ": " + text};
}

inspection inspect_one_of(const run_config& config, const std::vector<trial_id>& trials,
                          const std::function<inspection_result(const trial_config&)>& inspect) {
  std::optional<job_failed> first_failure;
  for (const trial_id id : trials) {
    const inspection_result result = inspect(config.trial(id));
    if (const auto* found = std::get_if<task_inspected>(&result)) return {*found, id};
    const auto& failure = std::get<job_failed>(result);
    if (failure.kind == failure_kind::internal) throw internal_error{"a bug in troupe's inspection: " + failure.text};
    if (!first_failure) first_failure = failure;
    if (failure.kind != failure_kind::task_error) break;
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

void inspect_plan(run_plan& plan, const std::function<inspection_result(const trial_config&)>& inspect) {
  for (const std::vector<trial_id>& trials : trials_to_inspect(plan.config)) {
    const inspection done = inspect_one_of(plan.config, trials, inspect);
    if (done.found.script && plan.inspections.empty())
      plan.config = plan.config.with_declared(done.found.script->scorers);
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
