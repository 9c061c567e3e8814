#include "runtime/coordinator/policy/rollback_rule.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"

namespace troupe {

rollback_rule::rollback_rule(const recovery_config& recovery, const trial_state& state, const events::forked* fork)
    : recovery_{recovery}, state_{state}, first_scale_{fork != nullptr ? fork->rate_scale : 1} {
  for (const auto& [step, record] : state.checkpoints)
    if (record.scheduled() && step >= state.phase_start()) scheduled_.push_back(step);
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

bool rollback_rule::is_spent() const {
  return std::ranges::count(rollbacks_, false, &events::rolled_back::widens) >= recovery_.max_trials;
}

bool rollback_rule::narrow_try_failed(const loss_out_of_bounds& bad, step_number newest) const {
  // A later bad step is taken for another bad batch, unless the only choice left is to halt.
  constexpr step_number soon = 10;
  if (state_.rollbacks.empty() || !state_.rollbacks.back().good_through) return false;
  const events::rolled_back& last = state_.rollbacks.back();
  const bool can_go_back = newest == last.to_step || (recovery_.reaches_back() && floor() <= last.to_step);
  return can_go_back && (bad.spike_from.value_or(bad.step) < last.from_step + soon || is_spent());
}

std::optional<events::rolled_back> rollback_rule::after(const loss_out_of_bounds& bad) const {
  const std::optional<step_number> newest = newest_before(bad.step);
  if (!newest) return std::nullopt;
  const bool widens = narrow_try_failed(bad, *newest);
  if (!widens && is_spent()) return std::nullopt;
  events::rolled_back next{.from_step = bad.step,
                           .next_batch = bad.next_batch + recovery_.skip_batches,
                           .reason = bad.reason,
                           .floor = std::min(floor(), *newest),
                           .rate_scale = rates().rbegin()->second * (widens ? 1 : recovery_.rate_factor),
                           .widens = widens};
  step_number before = bad.spike_from.value_or(bad.step);
  const bool goes_deeper = recovery_.max_depth > 1 && !rollbacks_.empty() && bad.step <= rollbacks_.back()->from_step;
  if (widens) {
    before = std::min(before, rollbacks_.back()->to_step + 1);
    // Where steps do not repeat exactly, this one may have come before the batch that was left out.
    next.next_batch = std::max(next.next_batch, rollbacks_.back()->next_batch);
  } else if (goes_deeper) {
    const events::rolled_back& last = *rollbacks_.back();
    next.depth = std::min(last.depth + 1, recovery_.max_depth);
    before = std::min(before, last.depth < recovery_.max_depth ? last.to_step : last.to_step + 1);
  }
  next.to_step = std::max(next.floor, newest_before(before).value_or(0));
  next.voids = next.to_step < scheduled_.back();
  if (!widens && !goes_deeper && before - 1 > next.to_step) next.good_through = before - 1;
  return next;
}

rate_scales rollback_rule::rates() const {
  rate_scales scales{{0, first_scale_}};
  for (const events::rolled_back& rollback : state_.rollbacks) {
    scales.erase(scales.upper_bound(rollback.parts_at()), scales.end());
    scales[rollback.parts_at()] = rollback.rate_scale;
  }
  return scales;
}

std::string rollback_rule::halt_reason(const loss_out_of_bounds& bad, const std::vector<step_findings>& autopsy) const {
  std::string reason = fmt::format("at step {} {}, and recovery.max_trials = {} allows no {}rollback", bad.step,
                                   bad.reason, recovery_.max_trials, rollbacks_.empty() ? "" : "further ");
  if (!rollbacks_.empty() && rollbacks_.front()->to_step == rollbacks_.back()->to_step)
    reason += fmt::format("; all rollbacks went to the checkpoint at step {}", rollbacks_.back()->to_step);
  // No learning rate helps against a corrupt row.
  if (!autopsy.empty() && is_in_rows(autopsy.front()))
    return reason + "; mend the data, or go on with a higher recovery.max_trials, which leaves such batches out";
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
