#include "runtime/core/config/idle_settings.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

using idle_list = std::vector<idle_setting>;

void check_reached(const std::string& key, step_number step, step_number last, idle_list& idle) {
  if (step > last)
    idle.push_back({key, fmt::format("{} has no effect, since the run ends at step {}; lower it", step, last)});
}

void check_schedule(const optimizer_config& optimizer, step_number last, idle_list& idle) {
  const schedule_config& schedule = optimizer.schedule;
  if (schedule.warmup_steps > last)
    idle.push_back(
        {"optimizer.schedule.warmup_steps",
         fmt::format("the run ends at step {}, before the warm-up has reached learning_rate; lower it", last)});
  // The rate after the last step is never used.
  if (!schedule.milestones.empty() && std::ranges::max(schedule.milestones) >= last)
    idle.push_back({"optimizer.schedule.milestones",
                    fmt::format("{} has no effect, since the run ends at step {}; milestones count steps",
                                std::ranges::max(schedule.milestones), last)});
  if (schedule.kind != "cosine" && schedule.kind != "polynomial") return;
  if (const step_number end = schedule.warmup_steps + schedule.decay_steps.value();
      schedule.end_rate == 0 && end < last)
    idle.push_back(
        {"optimizer.schedule.decay_steps",
         fmt::format("the learning rate is 0 after step {}, so steps {} to {} learn nothing. A run keeps "
                     "the schedule that it began with: start a new one, or `troupe fork` it, with a longer decay",
                     end, end + 1, last)});
}

void check_optimizer(const optimizer_config& optimizer, idle_list& idle) {
  if (optimizer.learning_rate == 0 && optimizer.schedule.end_rate == 0)
    idle.push_back({"optimizer.learning_rate", "at a learning rate of 0 nothing is learned; raise it"});
  const auto penalises = [](const update_rule& rule) { return rule.l1 > 0 || rule.l2 > 0; };
  const update_rule& rule = optimizer.rule;
  if (rule.decouple_regularization && !penalises(rule) &&
      std::ranges::none_of(optimizer.groups, penalises, &optimizer_group::rule))
    idle.push_back({"optimizer.decouple_regularization",
                    "it has no effect without l1 or l2; for decoupled weight_decay, use name = \"adamw\""});
  if (rule.name == "sgd" && rule.param("dampening") != 0 && rule.param("momentum") == 0)
    idle.push_back({"optimizer.params.dampening", "it has no effect without momentum; add that, or remove it"});
}

void check_task(const torch_config& config, idle_list& idle) {
  const task_config& task = config.task;
  if (task.dropout > 0 && task.kind != "seq2seq" && task.hidden.empty())
    idle.push_back({"task.dropout", "it has no effect without a hidden layer; add one to task.hidden, or remove it"});
  std::set<std::string> used;
  for (const auto& [name, weight] : config.batching.data) used.insert(source_of(config.data, name));
  for (const auto& [job, scoring] : config.scoring) {
    used.insert(source_of(config.data, scoring.data));
    if (job.decodes() && scoring.beam_size != 4 && task.kind != "seq2seq" && task.kind != "plugin")
      idle.push_back({job.text() + ".beam_size", "only seq2seq and plugins search with a beam; remove it"});
  }
  // An unused holdout still keeps its rows out of training.
  for (const auto& [name, set] : config.data)
    if (!set.holdout && !used.contains(name))
      idle.push_back({"data." + name, fmt::format("nothing uses it; add [evaler.{}], or name it in train.data", name)});
}

void check_early_stop(const trial_config& config, step_number last, idle_list& idle) {
  const checkpoint_config& checkpoint = config.checkpoint;
  check_reached("early_stop.min_steps", config.early_stop.value().min_steps, last, idle);
  if (!checkpoint.every_steps) return;
  step_number first = std::min(*checkpoint.every_steps, last);
  for (const step_number step : checkpoint.at_steps) first = std::min(first, step);
  if (config.early_stop->window >= last - first - 1)
    idle.push_back({"early_stop.window",
                    fmt::format("it cannot stop this run, whose first evaluation is at step {} and whose last step is "
                                "{}; lower it, or checkpoint.every_steps",
                                first, last)});
}

}  // namespace

std::vector<idle_setting> idle_settings(const trial_config& config, std::optional<step_number> last_step) {
  idle_list idle;
  if (config.engine() == engine_kind::libtorch) {
    check_task(config.torch(), idle);
    check_optimizer(config.torch().optimizer, idle);
    if (last_step) check_schedule(config.torch().optimizer, *last_step, idle);
  }
  const bool bounded = std::isfinite(config.recovery.loss_upper_bound);
  if (config.recovery.begin_steps > 0 && !bounded)
    idle.push_back({"recovery.begin_steps", "it has no effect without loss_upper_bound; add that, or remove it"});
  if (!last_step) return idle;
  if (bounded) check_reached("recovery.begin_steps", config.recovery.begin_steps, *last_step, idle);
  if (!config.checkpoint.at_steps.empty())
    check_reached("checkpoint.at_steps", std::ranges::max(config.checkpoint.at_steps), *last_step, idle);
  if (config.early_stop) check_early_stop(config, *last_step, idle);
  return idle;
}

}  // namespace troupe
