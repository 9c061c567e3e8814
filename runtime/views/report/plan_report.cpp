#include "runtime/views/report/plan_report.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {
namespace {

const task_inspected& first_inspection(const run_plan& plan) {
  return plan.inspections.at(inspection_key(plan.config.first()));
}

std::string rule_text(const update_rule& rule) {
  return fmt::format("{} {}, multiplier {}, clip {}, noise {}, l1 {}, l2 {}{}", rule.name, params_text(rule),
                     rule.learning_rate_multiplier, rule.gradient_clip ? fmt::to_string(*rule.gradient_clip) : "none",
                     rule.gradient_noise_std, rule.l1, rule.l2, rule.decouple_regularization ? ", decoupled" : "");
}

std::string disk_text(const run_plan& plan, const trial_plan& trial) {
  const trial_config& config = trial.config;
  const task_inspected& found = first_inspection(plan);
  const std::int64_t all =
      (trial.start.last_step / config.checkpoint.every_steps) + std::ssize(config.checkpoint.at_steps) + 2;
  std::int64_t backlog = 0;
  for (const auto& [job, scorer] : config.scorers)
    backlog = std::max(backlog, scorer.skips() ? 2 : scorer.max_backlog + 1);
  // Besides those kept: the best; and while running, a resume checkpoint and one being written.
  const std::int64_t kept = std::min(all, config.checkpoint.keep.value_or(all) + 1);
  const std::int64_t passing = std::min(all, kept + backlog) - kept + 2;
  const std::int64_t ended = (kept * found.checkpoint_bytes) + ((config.keep_latest + 2) * found.export_bytes);
  const std::int64_t running = std::min(plan.slots, plan.config.trials());
  const std::int64_t most =
      (plan.config.trials() * ended) + (running * passing * found.checkpoint_bytes) + found.export_bytes;
  return fmt::format("{} a checkpoint; up to about {} in all, without decodes and logs",
                     byte_count(found.checkpoint_bytes), byte_count(most));
}

}  // namespace

std::string plan_report(const run_plan& plan) {
  const trial_plan trial = plan.trial(0);
  const task_inspected& found = first_inspection(plan);
  std::vector<std::vector<std::string>> rows;
  if (plan.config.sweep())
    rows.push_back({"sweep", counted(plan.config.trials(), "trial") + "; the lines below are for the first"});
  for (const auto& [name, set] : trial.config.data) {
    const data_set_facts& facts = found.data.at(source_of(trial.config.data, name));
    rows.push_back(
        {"data." + name, counted(rows_of(trial.config.data, name, facts.file_rows).count, "row") + "; " + facts.shape});
  }
  rows.push_back({"model", counted(found.parameters, "parameter")});
  rows.push_back({"steps", fmt::format("{}, at {} an epoch", trial.start.last_step,
                                       run_length{trial.config, trial.data}.steps_per_epoch())});
  const auto add_group = [&](const std::string& label, const std::string& name, const update_rule& rule) {
    rows.push_back({label, rule_text(rule)});
    rows.push_back(
        {"", found.groups.contains(name) ? abridged(joined(found.groups.at(name)), 2000) : "no trainable tensor"});
    std::ranges::replace(rows.back().back(), '\n', ' ');
  };
  add_group("optimizer", "", trial.config.optimizer.rule);
  for (const optimizer_group& group : trial.config.optimizer.groups)
    add_group("group." + group.name, group.name, group.rule);
  rows.push_back({"disk", disk_text(plan, trial)});
  return to_toml(plan.resolved()) + "\n" + table_text(rows, "# ");
}

std::string plan_headline(const run_plan& plan) {
  const trial_plan trial = plan.trial(0);
  if (plan.config.sweep())
    return fmt::format("{}: {} on {}", plan.directory.string(), counted(plan.config.trials(), "trial"),
                       counted(plan.slots, "slot"));
  return fmt::format("{}: {}, {}; {}", plan.directory.string(), counted(first_inspection(plan).parameters, "parameter"),
                     counted(trial.start.last_step, "step"),
                     joined(plan.jobs.empty() ? trial.config.jobs() : plan.jobs));
}

std::vector<std::string> plan_warnings(const run_plan& plan) {
  std::vector<std::string> warnings = first_inspection(plan).notes;
  const trial_config& config = plan.config.first();
  if (config.early_stop && config.objective && config.scorers.at(config.objective->job).skips())
    warnings.push_back(
        fmt::format("{} skips checkpoints, so where early stopping ends the trial depends on timing; "
                    "for a repeatable run use mode = \"every\" and no throttle_secs",
                    config.objective->job));
  return warnings;
}

}  // namespace troupe
