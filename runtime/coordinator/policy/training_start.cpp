#include "runtime/coordinator/policy/training_start.hpp"

namespace troupe {

training_start start_at_or_before(const trial_state& state, const rate_scales& rates, step_number step) {
  training_start start{.jumps = state.jumps(), .rates = rates, .strict_kernels = !state.relaxed};
  const std::optional<step_number> from = state.newest_whole(step);
  if (from) start.checkpoint = state.checkpoint(*from);
  for (const auto& [saved, record] : state.checkpoints)
    if (saved >= from && record.scheduled()) start.scheduled.push_back(saved);
  for (const events::phase_began& next : state.phases) {
    if (next.step > from) break;
    finish_training& end = start.phases.emplace_back(end_of_phase(state, next.step, next.best));
    for (const events::eval_done& result : next.results_at_best) end.best_results[result.job] = result.metrics;
  }
  return start;
}

finish_training end_of_phase(const trial_state& state, step_number last, const std::optional<score>& best) {
  finish_training order{.last = state.checkpoint(last)};
  if (best && state.is_whole(best->step)) {
    order.best = state.checkpoint(best->step);
    order.best_results = state.checkpoints.at(best->step).results;
  }
  return order;
}

std::optional<examine_step> examination_of(const trial_state& state, const rate_scales& rates, step_number step) {
  constexpr int most_results = 32;  // `step.result` lags by up to half as many.
  step_number phase_start = 0;
  for (const events::phase_began& next : state.phases)
    if (next.step < step) phase_start = next.step;
  std::optional<step_number> from = state.newest_whole(step - 2);
  if (from < phase_start) from = state.newest_whole(step - 1);
  if (from < phase_start) return std::nullopt;
  examine_step order{.start = start_at_or_before(state, rates, from.value()), .step = step};
  for (const auto& [job, record] : state.jobs) {
    auto result = std::reverse_iterator{record.results.lower_bound(step)};
    for (int earlier = 0; result != record.results.rend() && earlier < most_results; ++result) {
      order.results.push_back({job, result->first, result->second});
      earlier += result->first < from ? 1 : 0;
    }
  }
  return order;
}

}  // namespace troupe
