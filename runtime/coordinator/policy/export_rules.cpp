#include "runtime/coordinator/policy/export_rules.hpp"

#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// Whole, or damaged with an earlier checkpoint to train it again from.
bool can_be_had(const trial_state& state, step_number step) {
  return state.checkpoints.contains(step) && state.newest_whole(step).has_value();
}

void add_latest(const trial_state& state, const trial_config& config, step_number judged_through, export_needs& needs) {
  std::set<step_number> candidates;
  for (const auto& [name, step] : state.exports)
    if (name == layout::step_name(step)) candidates.insert(step);
  if (config.keep_latest > 0) {
    for (const auto& [step, record] : state.checkpoints) {
      const bool skipped = config.objective && record.skipped_by.contains(config.objective->job);
      if (step > 0 && step <= judged_through && record.scheduled() && !skipped && can_be_had(state, step))
        candidates.insert(step);
    }
  }
  std::int64_t newer = std::ssize(candidates);
  for (const step_number step : candidates) {
    const std::string name = layout::step_name(step);
    const bool wanted = --newer < config.keep_latest;
    if (wanted && !state.exports.contains(name)) needs.missing.push_back({name, step});
    if (!wanted && state.exports.contains(name)) needs.surplus.push_back(name);
  }
}

}  // namespace

export_needs exports_needed(const trial_state& state, const trial_config& config, step_number judged_through,
                            std::optional<step_number> final_step) {
  const auto exported = [&](const std::string& name) {
    return state.exports.contains(name) ? state.exports.at(name) : -1;
  };
  export_needs needs;
  for (const score& gain : state.gains)
    if (gain.step > exported(layout::best_export) && can_be_had(state, gain.step))
      needs.missing.push_back({layout::best_export, gain.step});
  for (int number = 0; const events::phase_began& next : state.phases) {
    const wanted_export wanted{layout::phase_export + std::to_string(++number),
                               next.best ? next.best->step : next.step};
    if (exported(wanted.name) != wanted.step && can_be_had(state, wanted.step)) needs.missing.push_back(wanted);
  }
  add_latest(state, config, judged_through, needs);
  if (final_step && exported(layout::final_export) != *final_step)
    needs.missing.push_back({layout::final_export, *final_step});
  return needs;
}

}  // namespace troupe
