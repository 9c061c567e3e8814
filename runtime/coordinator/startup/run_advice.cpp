#include "runtime/coordinator/startup/run_advice.hpp"

#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/idle_settings.hpp"

namespace troupe {
namespace {

/// Less than a worker holds of its own before it has a model.
constexpr std::int64_t least_worker_bytes = 64 << 20;
constexpr trial_id trials_advised = 64;

std::string setting_at(const run_plan& plan, const std::string& key) {
  return plan.config.document().origin(split(key, '.')) + ": " + key;
}

std::vector<idle_setting> idle_in_trial(const run_plan& plan, const run_state& state, trial_id id, int cores) {
  const auto begun = state.trials.find(id);
  const trial_plan trial = plan.trial(id, begun == state.trials.end() ? std::nullopt : begun->second.started);
  std::vector<idle_setting> idle = idle_settings(trial.config, trial.start.last_step);
  if (plan.config.sweep() && plan.config.sweep()->asha && trial.rungs.empty())
    idle.push_back({"sweep.asha.min_steps", "no trial is pruned, since they end before the first rung; lower it"});
  const train_config& train = trial.config.train;
  if (const std::int64_t busy = train.replicas * train.place.threads;
      !plan.listens && train.place.device == "cpu" && busy > cores)
    idle.push_back({train.place.threads > 1 ? "train.threads" : "train.replicas",
                    fmt::format("{} threads will wait for each other on the {} that troupe may use here; lower it",
                                busy, counted(cores, "core"))});
  return idle;
}

}  // namespace

void check_replicas_fit(const run_plan& plan, std::int64_t memory_bytes) {
  if (plan.listens) return;
  for (trial_id id = 0; id < std::min(plan.config.trials(), trials_advised); ++id) {
    const std::int64_t replicas = plan.config.trial(id).train.replicas;
    if (replicas > 1 && replicas * least_worker_bytes > memory_bytes)
      throw input_error{setting_at(plan, "train.replicas"),
                        fmt::format("{} processes need over {} of memory, and there is {} here", replicas,
                                    byte_count(replicas * least_worker_bytes), byte_count(memory_bytes)),
                        "lower it, or spread them over nodes with `troupe run --listen HOST:PORT --trust-network`"};
  }
}

std::vector<std::string> setting_warnings(const run_plan& plan, const run_state& state, int cores) {
  std::vector<std::vector<idle_setting>> trials;
  for (trial_id id = 0; id < std::min(plan.config.trials(), trials_advised); ++id)
    trials.push_back(idle_in_trial(plan, state, id, cores));
  std::vector<std::string> warnings;
  std::set<std::string> told;
  for (std::size_t id = 0; id < trials.size(); ++id) {
    for (const idle_setting& idle : trials[id]) {
      if (!told.insert(idle.key).second) continue;
      const bool in_all = std::ranges::all_of(
          trials, [&](const auto& trial) { return std::ranges::count(trial, idle.key, &idle_setting::key) > 0; });
      warnings.push_back(fmt::format("{}: {}{}", setting_at(plan, idle.key),
                                     in_all ? "" : fmt::format("in trial {}, ", id), idle.what));
    }
  }
  return warnings;
}

}  // namespace troupe
