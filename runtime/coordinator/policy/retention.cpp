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

}  // namespace troupe
