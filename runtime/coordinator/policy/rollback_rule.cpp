#include "runtime/coordinator/policy/rollback_rule.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"

namespace troupe {

rollback_rule::rollback_rule(const recovery_config& recovery, const trial_state& state, const events::forked* fork)
    : recovery_{recovery}, state_{state}, first_scale_{fork != nullptr ? fork->rate_scale : 1} {
  for (const auto& [step, record] : state.checkpoints)
    if (record.scheduled()) scheduled_.push_back(step);
  if (fork != nullptr)
    for (const events::rolled_back& rollback : fork->rollbacks) rollbacks_.push_back(&rollback);
  for (const events::rolled_back& rollback : state.rollbacks) rollbacks_.push_back(&rollback);
}

std::optional<step_number> rollback_rule::newest_before(step_number step) const {
  const auto later = std::ranges::lower_bound(scheduled_, step);
  return later == scheduled_.begin() ? std::nullopt : std::optional{*std::prev(later)};
}

step_number rollback_rule::floor() const {
  if (scheduled_.empty()) return 0;
  const events::rolled_back* last = rollbacks_.empty() ? nullptr : rollbacks_.back();
  const step_number so_far = std::max(scheduled_.front(), last != nullptr ? last->floor : 0);
  if (last != nullptr && recovery_.max_depth > 1 && scheduled_.back() < last->from_step) return so_far;
  // A spike that ends with the very next step began this early.
  step_number oldest = scheduled_.back() + 2 - (recovery_.spike_factor ? recovery_.spike_steps : 1);
  for (std::int64_t depth = 0; depth < recovery_.max_depth; ++depth) oldest = newest_before(oldest).value_or(so_far);
  return std::max(so_far, oldest);
}

std::optional<events::rolled_back> rollback_rule::after(const loss_out_of_bounds& bad) const {
  const std::optional<step_number> newest = newest_before(bad.step);
  if (!newest || std::ssize(rollbacks_) >= recovery_.max_trials) return std::nullopt;
  events::rolled_back next{.from_step = bad.step,
                           .next_batch = bad.next_batch + recovery_.skip_batches,
                           .reason = bad.reason,
                           .floor = std::min(floor(), *newest),
                           .rate_scale = rates().rbegin()->second * recovery_.rate_factor};
  step_number before = bad.spike_from.value_or(bad.step);
  if (recovery_.max_depth > 1 && !rollbacks_.empty() && bad.step <= rollbacks_.back()->from_step) {
    const events::rolled_back& last = *rollbacks_.back();
    next.depth = std::min(last.depth + 1, recovery_.max_depth);
    before = std::min(before, last.depth < recovery_.max_depth ? last.to_step : last.to_step + 1);
  }
  next.to_step = std::max(next.floor, newest_before(before).value_or(0));
  next.voids = next.to_step < scheduled_.back();
  return next;
}

rate_scales rollback_rule::rates() const {
  rate_scales scales{{0, first_scale_}};
  for (const events::rolled_back& rollback : state_.rollbacks) {
    scales.erase(scales.upper_bound(rollback.to_step), scales.end());
    scales[rollback.to_step] = rollback.rate_scale;
  }
  return scales;
}

std::string rollback_rule::halt_reason(const loss_out_of_bounds& bad) const {
  std::string reason = fmt::format("at step {} {}, and recovery.max_trials = {} allows no {}rollback", bad.step,
                                   bad.reason, recovery_.max_trials, rollbacks_.empty() ? "" : "further ");
  if (!rollbacks_.empty() && rollbacks_.front()->to_step == rollbacks_.back()->to_step)
    reason += fmt::format("; all rollbacks went to the checkpoint at step {}", rollbacks_.back()->to_step);
  return reason + "; what might have saved it, in [recovery]: " + advice(bad);
}

std::string rollback_rule::advice(const loss_out_of_bounds& bad) const {
  std::vector<std::string> keys;
  if (!rollbacks_.empty()) {
    const events::rolled_back& last = *rollbacks_.back();
    const bool stuck = bad.step <= last.from_step;
    keys.emplace_back(recovery_.rate_factor == 1 ? "rate_factor = 0.5" : "a lower rate_factor");
    if (stuck && last.to_step > 0 && last.depth >= recovery_.max_depth)
      keys.push_back(fmt::format("max_depth = {}", recovery_.max_depth + 2));
    if (!recovery_.spike_factor) keys.emplace_back("spike_factor = 3");
    if (stuck && recovery_.skip_batches == 0) keys.emplace_back("skip_batches = 100");
  }
  keys.emplace_back("a higher max_trials");
  return joined(keys);
}

}  // namespace troupe
