#include "runtime/coordinator/startup/continuation_checks.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/exported_modules.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr const char* new_run_fix = "change it back to continue, or start a new run with --dir";

std::string fork_command(const run_plan& plan) {
  return fmt::format("troupe fork {} --dir NEW", shell_word(plan.directory));
}

void check_not_shortened(const run_plan& plan, const run_state& state, const change_list& changes) {
  for (const events::config_changed& change : changes) {
    const std::string where = plan.config.document().origin(split(change.key, '.')) + ": " + change.key;
    const std::string what = fmt::format("was {}, and is now {}, which would shorten the run",
                                         change.old.text == "null" ? "not set" : change.old.text, change.new_.text);
    if (change.key == "sweep.max_trials" && plan.config.trials() < state.started->trials)
      throw input_error{where, what, new_run_fix};
    if (!change.key.starts_with("train.max_")) continue;
    for (const auto& [id, trial] : state.trials) {
      if (!trial.started || trial.started->last_step == 0) continue;
      // It may have been extended since it started, and must still end at a scheduled checkpoint.
      step_number least = trial.started->last_step.value_or(0);
      for (const auto& [step, record] : trial.checkpoints)
        least = std::max(least, record.scheduled() ? step : step + 1);
      const trial_plan now = plan.trial(id, trial.started);
      if (now.start.last_step.value_or(now.config.train.max_steps.value_or(least)) < least)
        throw input_error{where, what, new_run_fix};
    }
  }
}

void compare_scripts(const script_facts& before, const script_facts& now, const run_plan& plan) {
  compare_states(before, now, plan, new_run_fix);
  const bool comparable = before.replicas == now.replicas;
  for (const auto& [name, rate] : now.rates)
    if (comparable && before.rates.contains(name) && before.rates.at(name) != rate)
      throw input_error{
          plan.config.document().origin({"task"}),
          fmt::format("the learning rate {} was {} when this run started, and is now {}; the checkpoint's "
                      "would take its place",
                      name, before.rates.at(name), rate),
          fmt::format("change it back to continue, or go on at the new rate with `{}`", fork_command(plan))};
  for (const auto& [name, value] : now.settings)
    if (comparable && before.settings.contains(name) && before.settings.at(name) != value)
      throw input_error{
          plan.config.document().origin({"task"}),
          fmt::format("{} was {} when this run started, and is now {}; the checkpoint's would take its place", name,
                      before.settings.at(name), value),
          fmt::format("change it back to continue, or go on with the new value by `{}`", fork_command(plan))};
  if (comparable && before.last_step && now.last_step && *now.last_step < *before.last_step)
    throw input_error{plan.config.document().origin({"task"}),
                      fmt::format("the loop had {} when this run started, and now has {}, which would shorten the run",
                                  counted(*before.last_step, "step"), *now.last_step),
                      new_run_fix};
}

/// A data set's fingerprint covers more than the sampled hashes of its files, and the first release recorded no files.
std::vector<std::string> changes_found(const events::run_started& before, const events::run_started& now,
                                       const run_plan& plan, const run_state& state) {
  const std::string fix = "change it back to continue; or add --accept-changes; or start a new run with --dir";
  const auto differs = [&](const std::string& name) {
    return before.code == now.code ? before.data.at(name) != now.data.at(name)
                                   : before.data_outline.at(name) != now.data_outline.at(name);
  };
  std::vector<std::string> found;
  for (const auto& [name, fingerprint] : now.data) {
    if (!before.data.contains(name) || !differs(name)) continue;
    found.push_back("data." + name);
    if (!plan.accepts_changes)
      throw input_error{
          plan.config.document().origin({"data", name}) + ": data." + name,
          fmt::format("its content has changed since this run started: the fingerprint was {}, and is now {}",
                      before.data.at(name), fingerprint),
          fix};
  }
  for (const auto& [id, trial] : found.empty() ? decltype(state.trials){} : state.trials)
    if (trial.newest_whole() > plan.trial(id, trial.started).start.last_step)
      throw input_error{found.front(), "with these rows the run would end before the step that it has reached",
                        new_run_fix};
  if (before.format == 1 && before.code_copy.empty() && before.code != now.code) {
    found.emplace_back("the task's code");
    if (!plan.accepts_changes)
      throw input_error{plan.config.document().origin({"task"}), "the task's code has changed since this run started",
                        fix};
  }
  return found;
}

void check_other_replicas(file_system& files, const run_plan& plan, const run_state& state) {
  for (const auto& [id, trial] : state.trials) {
    const trial_config config = plan.trial(id, trial.started).config;
    const std::optional<step_number> step = trial.newest_whole();
    try {
      if (step && config.engine() == engine_kind::script)
        check_replicas_can_load(open_checkpoint(files, plan.directory / layout::checkpoints(id), *step),
                                config.train.replicas);
    } catch (const damaged_file&) {
      continue;  // The trainer finds that too, and its trial knows what to do.
    }
  }
}

/// A longer run keeps the schedule that it began with.
void check_schedules(const run_plan& plan, const run_state& state, const change_list& changes) {
  const auto where = [&] { return plan.config.document().origin({"train", "max_steps"}); };
  if (const std::string& fault = plan.inspected(plan.config.first()).schedule_fault; !fault.empty())
    throw input_error{where(), fault,
                      fmt::format("give the script a longer schedule, by an edit or by its arguments, and go on with "
                                  "`{} -- ARGUMENTS`, which follows that as if from step 0",
                                  fork_command(plan))};
  if (plan.config.first().engine() == engine_kind::script || !touches(changes, {"train.max_*"})) return;
  for (const auto& [id, trial] : state.trials) {
    const trial_plan now = plan.trial(id, trial.started);
    const schedule_config& schedule = now.config.torch().optimizer.schedule;
    if (!schedule.decays() || schedule.kind == "exponential" || schedule.end_rate > 0) continue;
    if (const step_number end = schedule.warmup_steps + schedule.decay_steps.value(),
        last = now.start.last_step.value();
        trial.started && last > end && last > trial.started->last_step)
      throw input_error{
          where(),
          fmt::format("the learning rate is 0 from step {} on, so the steps up to {} would change nothing", end, last),
          fmt::format("go on under a longer schedule, with `{} --set train.max_steps={} --set "
                      "optimizer.schedule.decay_steps={}`",
                      fork_command(plan), last, last - schedule.warmup_steps)};
  }
}

std::vector<std::string> warnings_of_other_bytes(const events::run_started& before, const events::run_started& now,
                                                 const change_list& changes) {
  std::vector<std::string> warnings;
  const auto warn = [&](const std::string& what) {
    warnings.push_back(what + ", so the weights may differ from an undisturbed run's");
  };
  if (before.platform != now.platform)
    warn(fmt::format("this run was on other hardware or another build ({}; now {})", before.platform, now.platform));
  if (touches(changes, {"train.threads"})) warn("train.threads has changed");
  const auto count = [](const json_text& value) { return value.text == "null" ? "1" : value.text; };
  for (const events::config_changed& change : changes)
    if (change.key == "train.replicas" && count(change.old) != count(change.new_))
      warnings.push_back(
          fmt::format("train.replicas was {} and is now {}, so the weights will not have the bytes of an "
                      "undisturbed run's",
                      count(change.old), count(change.new_)));
  return warnings;
}

}  // namespace

bool touches(const change_list& changes, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(changes,
                             [&](const events::config_changed& change) { return matches_any(change.key, patterns); });
}

void compare_states(const script_facts& before, const script_facts& now, const run_plan& plan, const char* fix) {
  const auto refuse = [&](const std::string& what) {
    throw input_error{plan.config.document().origin({"task"}), what, fix};
  };
  const auto shown = [](const std::optional<std::int64_t>& number) {
    return number ? std::to_string(*number) : "unknown";
  };
  const bool comparable = before.replicas == now.replicas;
  if (comparable && before.data_length != now.data_length)
    refuse(fmt::format("the length of the loop's data was {} when this run started, and is now {}",
                       shown(before.data_length), shown(now.data_length)));
  if (keys_of(before.state) != keys_of(now.state))
    refuse(fmt::format("`state` held {} when this run started, and now holds {}", joined(keys_of(before.state)),
                       joined(keys_of(now.state))));
  for (const auto& [name, description] : now.state)
    if (before.state.at(name) != description)
      refuse(fmt::format("{} in `state` has other tensors or shapes than when this run started", quoted_value(name)));
}

continuation check_continuation(file_system& files, const run_plan& plan, const run_state& state,
                                const change_list& changes) {
  const events::run_started& before = state.started.value();
  const events::run_started now = plan.start_event(true);
  check_not_shortened(plan, state, changes);
  continuation result{changes_found(before, now, plan, state), warnings_of_other_bytes(before, now, changes)};
  if (before.script && now.script) compare_scripts(*before.script, *now.script, plan);
  if (touches(changes, {"train.replicas"})) check_other_replicas(files, plan, state);
  check_schedules(plan, state, changes);
  return result;
}

}  // namespace troupe
