#include "runtime/views/report/plan_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {
namespace {

const task_inspected& first_inspection(const run_plan& plan) { return plan.inspected(plan.config.first()); }

std::string rule_text(const update_rule& rule) {
  return fmt::format("{} {}, multiplier {}, clip {}, noise {}, l1 {}, l2 {}{}", rule.name, params_text(rule),
                     rule.learning_rate_multiplier, rule.gradient_clip ? fmt::to_string(*rule.gradient_clip) : "none",
                     rule.gradient_noise_std, rule.l1, rule.l2, rule.decouple_regularization ? ", decoupled" : "");
}

std::string disk_text(const run_plan& plan, const trial_plan& trial) {
  const trial_config& config = trial.config;
  const task_inspected& found = first_inspection(plan);
  constexpr std::int64_t many = 1'000'000;
  const std::int64_t regular = trial.start.last_step && config.checkpoint.every_steps
                                   ? *trial.start.last_step / *config.checkpoint.every_steps
                                   : many;
  const std::int64_t all = regular + std::ssize(config.checkpoint.at_steps) + 2;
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

using report_rows = std::vector<std::vector<std::string>>;

void add_torch_rows(const trial_plan& trial, const task_inspected& found, report_rows& rows) {
  const torch_config& config = trial.config.torch();
  for (const auto& [name, set] : config.data) {
    const data_set_facts& facts = found.data.at(source_of(config.data, name));
    rows.push_back(
        {"data." + name, counted(rows_of(config.data, name, facts.file_rows).count, "row") + "; " + facts.shape});
  }
  rows.push_back({"model", counted(found.parameters, "parameter")});
  const run_length length{trial.config, trial.data};
  rows.push_back({"steps", fmt::format("{}, at {} an epoch", length.last_step(), length.steps_per_epoch())});
  const auto add_group = [&](const std::string& label, const std::string& name, const update_rule& rule) {
    rows.push_back({label, rule_text(rule)});
    rows.push_back(
        {"", found.groups.contains(name) ? abridged(joined(found.groups.at(name)), 2000) : "no trainable tensor"});
    std::ranges::replace(rows.back().back(), '\n', ' ');
  };
  add_group("optimizer", "", config.optimizer.rule);
  for (const optimizer_group& group : config.optimizer.groups) add_group("group." + group.name, group.name, group.rule);
}

std::string length_text(const trial_plan& trial) {
  return trial.start.last_step ? counted(*trial.start.last_step, "step") : "until the loop ends";
}

void add_script_rows(const trial_plan& trial, const task_inspected& found, report_rows& rows) {
  const script_facts& script = found.script.value();
  if (script.data_length) rows.push_back({"data", fmt::format("{} batches in an epoch", *script.data_length)});
  rows.push_back({"state", joined(keys_of(script.state)) + "; " + counted(found.parameters, "parameter")});
  rows.push_back({"steps", length_text(trial)});
}

}  // namespace

std::string plan_report(const run_plan& plan) {
  const trial_plan trial = plan.trial(0);
  report_rows rows;
  if (plan.config.sweep())
    rows.push_back({"sweep", counted(plan.config.trials(), "trial") + "; the lines below are for the first"});
  (trial.config.engine() == engine_kind::script ? add_script_rows : add_torch_rows)(trial, first_inspection(plan),
                                                                                    rows);
  rows.push_back({"disk", disk_text(plan, trial) +
                              (first_inspection(plan).script ? "; more once the optimizers have state" : "")});
  return to_toml(plan.secrets.hidden(plan.resolved())) + "\n" + table_text(rows, "# ");
}

std::string plan_headline(const run_plan& plan) {
  const trial_plan trial = plan.trial(0);
  if (plan.config.sweep())
    return fmt::format("{}: {} on {}", plan.directory.string(), counted(plan.config.trials(), "trial"),
                       counted(plan.slots, "slot"));
  const std::string framework = trial.declared ? trial.declared->framework : "";
  return fmt::format("{}: {}{}, {}; {}", plan.directory.string(), framework.empty() ? "" : framework + ", ",
                     counted(first_inspection(plan).parameters, "parameter"), length_text(trial),
                     fmt::join(plan.jobs.empty() ? trial.config.jobs() : plan.jobs, ", "));
}

std::vector<std::string> plan_warnings(const run_plan& plan, bool with_scripts_own) {
  std::vector<std::string> warnings;
  if (with_scripts_own || !first_inspection(plan).script) warnings = first_inspection(plan).notes;
  if (const std::optional<script_facts>& script = first_inspection(plan).script; script && script->is_only_watched())
    warnings.push_back(
        fmt::format("this script is only watched, and starts again from its top if it is killed, since {}",
                    script->why_only_watched));
  const trial_config& config = plan.config.first();
  if (config.early_stop && config.objective && config.scorers.contains(config.objective->job) &&
      config.scorers.at(config.objective->job).skips())
    warnings.push_back(
        fmt::format("{} skips checkpoints, so where early stopping ends the trial depends on timing; "
                    "for a repeatable run use mode = \"every\" and no throttle_secs",
                    config.objective->job));
  return warnings;
}

}  // namespace troupe
