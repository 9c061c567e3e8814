#include "runtime/coordinator/plan/run_plan.hpp"

#include <unistd.h>

#include "runtime/coordinator/policy/successive_halving.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// One trial's parameters may break its task, which should cost that trial alone. So a few are tried.
constexpr std::size_t candidates_per_key = 4;

bool changes_inspection(const sweep_axis& axis) {
  return matches_any(axis.key,
                     {"data*", "task", "task.kind", "task.file", "task.module", "task.python", "task.directory",
                      "task.class", "task.library", "task.init_from", "train", "evaler*", "decoder*", "*.device"});
}

/// A script's length may follow from its arguments and its limits, so it is known only where those were inspected.
std::optional<step_number> last_step_of(const run_plan& plan, const trial_config& config) {
  const auto& [found, trial] = plan.inspections.at(inspection_key(config));
  if (config.engine() == engine_kind::libtorch) return run_length{config, found.data}.last_step();
  // Its epochs may be as long as its replicas make them, and a continued run may have had another number before.
  if (config.train.distributed) return std::nullopt;
  const auto settings = [](const trial_config& of) {
    return std::tie(of.script().arguments, of.script().environment, of.seed, of.train.max_steps, of.train.max_epochs);
  };
  const trial_config seen = plan.config.trial(trial);
  return settings(seen) == settings(config) ? found.script.value().last_step : std::nullopt;
}

void settle_decay(trial_plan& plan, const std::optional<events::trial_started>& earlier) {
  schedule_config& schedule = std::get<torch_config>(plan.config.engine_config).optimizer.schedule;
  if (schedule.decays() && !schedule.decay_steps) {
    if (earlier) schedule.decay_steps = earlier->decay_steps;
    schedule.settle(plan.start.last_step.value());
    plan.config.resolved["optimizer"]["schedule"]["decay_steps"] = schedule.decay_steps.value();
  }
  plan.start.decay_steps = schedule.decay_steps;
}

}  // namespace

std::string inspection_key(const trial_config& config) {
  if (const auto* script = std::get_if<script_config>(&config.engine_config))
    return joined({script->file, script->module, script->python, script->directory}, "\n");
  const task_config& task = config.torch().task;
  std::vector<std::string> parts{task.kind,    task.file,      task.class_name,
                                 task.library, task.init_from, config.train.place.device};
  for (const auto& [name, set] : config.torch().data)
    parts.insert(parts.end(), {name, set.inputs, set.targets, set.file, set.target, set.python});
  for (const auto& [job, scorer] : config.scorers) parts.push_back(scorer.place.device);
  return joined(parts, "\n");
}

std::vector<std::vector<trial_id>> trials_to_inspect(const run_config& config) {
  const bool varies = config.sweep() && std::ranges::any_of(config.sweep()->axes, changes_inspection);
  const int trials = varies ? config.trials() : std::min<int>(config.trials(), candidates_per_key);
  std::map<std::string, std::size_t> places;
  std::vector<std::vector<trial_id>> groups;
  for (trial_id id = 0; id < trials; ++id) {
    const auto [place, added] = places.try_emplace(varies ? inspection_key(config.trial(id)) : "", groups.size());
    if (added) groups.emplace_back();
    if (groups[place->second].size() < candidates_per_key) groups[place->second].push_back(id);
  }
  return groups;
}

hire_worker trial_plan::hiring(const attempt_id& attempt) const {
  const bool trains = attempt.job.trains();
  const placement& place = trains ? config.train.place : config.scorers.at(attempt.job).place;
  return {attempt,         run_directory / layout::log(id, attempt.job),
          place.node,      trains ? static_cast<int>(config.train.replicas) : 0,
          config.engine(), place.device,
          own_slots,       static_cast<int>(config.train.gpus),
          spare_from};
}

trial_plan run_plan::trial(trial_id id, const std::optional<events::trial_started>& earlier) const {
  const json params = earlier && config.searches() ? as_json(earlier->params) : config.params(id);
  trial_plan plan{.id = id, .config = config.with(params), .run_directory = directory};
  if (!inspections.contains(inspection_key(plan.config)))
    throw input_error{"sweep.search", "it has chosen files or devices that were not checked when the run began",
                      "raise sweep.max_trials, or sweep those with a grid"};
  const task_inspected& found = inspected(plan.config);
  plan.fork = fork;
  plan.data = found.data;
  plan.declared = found.script;
  const int each = plan.config.train.slots();
  const std::int64_t at_once = listens ? config.trials() : std::min(config.trials(), slots / each);
  const auto varies_slots = [](const sweep_axis& axis) {
    return matches_any(axis.key, {"train", "train.replicas", "train.gpus"});
  };
  if (!config.sweep() || std::ranges::none_of(config.sweep()->axes, varies_slots))
    plan.spare_from = static_cast<int>(std::min<std::int64_t>(at_once * each, std::numeric_limits<int>::max()));
  plan.code_files = found.code_files;
  plan.script = context();
  if (!inputs.copy.empty()) plan.code_files = copied_code(found, inputs.copy);
  if (found.script) {
    plan.script.early_variables = found.early_variables;
    if (fork) plan.script.fork_step = fork->step;
  }
  plan.start = {.params = {to_text(params)}, .last_step = last_step_of(*this, plan.config)};
  if (plan.config.engine() == engine_kind::libtorch) settle_decay(plan, earlier);

  if (const auto& sweep = config.sweep()) {
    plan.timeout_secs = sweep->trial_timeout_secs;
    const step_number first = fork ? fork->step : 0;
    if (sweep->asha)
      plan.rungs =
          rungs_below(plan.start.last_step.value_or(static_cast<step_number>(step_count.high)) - first, *sweep->asha);
    for (step_number& rung : plan.rungs) rung += first;
    // A rollback may go to a rung's checkpoint, so the trial's config has to take the same ones when it is run alone.
    std::vector<step_number>& at_steps = plan.config.checkpoint.at_steps;
    at_steps.insert(at_steps.end(), plan.rungs.begin(), plan.rungs.end());
    plan.config.resolved["checkpoint"]["at_steps"] = at_steps;
  }
  const std::vector<job_id> chosen = jobs.empty() ? plan.config.jobs() : jobs;
  plan.jobs.insert(chosen.begin(), chosen.end());
  for (const auto& [job, scorer] : plan.config.scorers)
    if (scorer.in_trainer && plan.jobs.contains(trainer_job)) plan.jobs.insert(job);
  if (found.script && plan.jobs.contains(trainer_job))
    plan.jobs.insert(found.script->reporters.begin(), found.script->reporters.end());
  plan.config_text = to_toml(plan.config.resolved);
  plan.has_secrets = secrets.guards_any();
  const json stored = plan.has_secrets ? secrets.hidden(plan.config.resolved) : json{};
  plan.stored_config_text = plan.has_secrets ? to_toml(stored) : plan.config_text;
  const json& task = (plan.has_secrets ? stored : plan.config.resolved).at("task");
  plan.exported_task = {to_text(without_command({{"task", task}}).at("task"))};
  return plan;
}

script_context run_plan::context() const {
  script_context whole = script;
  whole.has_siblings = whole.has_siblings || config.sweep() || fork != nullptr;
  if (!inputs.copy.empty()) {
    whole.code_root = inputs.root;
    whole.code_copy = std::filesystem::absolute(directory) / inputs.copy;
  }
  constexpr std::string_view params = "task.params";
  for (const sweep_axis& axis : config.sweep() ? config.sweep()->axes : std::vector<sweep_axis>{}) {
    if (!axis.key.starts_with(params)) continue;
    // A whole table of them may be swept.
    for (const json& value : axis.values) {
      const json flat = value.flatten();
      for (const auto& [place, leaf] : flat.items())
        if (leaf == false)
          whole.swept_flags.push_back(joined(split(axis.key + place, '/'), ".").substr(params.size() + 1));
    }
  }
  return whole;
}

std::vector<std::string> run_plan::copied_code(const task_inspected& found, const path& copy) const {
  std::vector<std::string> files;
  files.reserve(found.code_files.size());
  for (const path file : found.code_files)
    files.push_back(directory / copy / file.lexically_normal().lexically_relative(inputs.root));
  return files;
}

json run_plan::resolved() const { return config.sweep() ? config.resolved() : trial(0).config.resolved; }

events::run_started run_plan::start_event(bool resumed) const {
  events::run_started started{.resumed = resumed, .pid = ::getpid(), .trials = config.trials()};
  for (const std::vector<trial_id>& group : trials_to_inspect(config)) {
    const task_inspected& found = inspected(config.trial(group.front()));
    const std::string suffix = group.front() == 0 ? "" : " of trial " + std::to_string(group.front());
    for (const auto& [name, facts] : found.data) {
      started.data[name + suffix] = facts.fingerprint;
      started.data_outline[name + suffix] = facts.outline;
    }
    if (group.front() > 0) continue;
    started.code = found.code_fingerprint;
    started.platform = found.platform;
    started.script = found.script;
    started.id = script.run_id;
    started.code_copy = inputs.copy;
  }
  return started;
}

std::vector<job_id> jobs_named(const std::vector<std::string>& names, const trial_config& config) {
  std::vector<std::string> known;
  for (const job_id& job : config.jobs()) known.push_back(job.text());
  std::vector<job_id> jobs;
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0)
      throw input_error{"--jobs", "the config has no job " + quoted_value(name), suggestion(name, known)};
    jobs.push_back(job_id::parse(name).value());
  }
  return jobs;
}

}  // namespace troupe
