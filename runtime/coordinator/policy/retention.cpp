#include "runtime/coordinator/policy/retention.hpp"

namespace troupe {

std::vector<step_number> expired_checkpoints(const trial_state& state, const retention_rule& rule) {
  const std::optional<score> best = state.best();
  std::vector<step_number> expired;
  // Each of these counts the whole checkpoints that are newer than the one being looked at.
  std::int64_t whole = 0;
  std::int64_t scheduled = 0;
  std::int64_t judged = 0;
  for (auto saved = state.checkpoints.rbegin(); saved != state.checkpoints.rend(); ++saved) {
    const auto& [step, record] = *saved;
    bool spared = rule.needed.contains(step);
    if (record.damaged) {
      // Until something newer is whole, it is the user's to look at or restore.
      // A rollback goes to the newest scheduled one even so, by way of a replay.
      spared = spared || whole == 0 || (rule.may_continue && record.scheduled() && scheduled == 0);
    } else if (!record.scheduled()) {
      spared = spared || (rule.may_continue && whole == 0);
    } else {
      spared = spared || step > rule.judged_through || !rule.keep || judged < *rule.keep ||
               (best && best->step == step) ||
               // A second one to fall back on, should the newest turn out to be damaged.
               (rule.may_continue && scheduled < 2);
      ++scheduled;
      if (step <= rule.judged_through) ++judged;
    }
    if (!record.damaged) ++whole;
    if (!spared) expired.push_back(step);
  }
  std::ranges::reverse(expired);
  return expired;
}

void spare_for_rollback(retention_rule& rule, const trial_state& state, const trial_config& config, step_number floor) {
  rule.judged_through = std::min(rule.judged_through, floor);
  if (rule.keep) rule.keep = std::max(*rule.keep, config.keep_latest);
  for (auto saved = state.checkpoints.lower_bound(floor); saved != state.checkpoints.end(); ++saved)
    if (saved->second.scheduled()) rule.needed.insert(saved->first);
  std::optional<score> best;
  for (const score& result : state.results)
    if (result.step <= floor && state.objective_now(config.objective)
                                    .value()
                                    .gains(result.value, best ? std::optional{best->value} : std::nullopt))
      best = result;
  if (best) rule.needed.insert(best->step);
}

}  // namespace troupe
