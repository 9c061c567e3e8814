#include "runtime/coordinator/trial/deep_rollback.hpp"

namespace troupe {

void deep_rollback::give_way(const trial_scorers& scorers) {
  if (!rollback_) return;
  const bool judge_needs_trainer = !target() && (artifacts_.checkpoint_to_repair() || scorers.need_trainer());
  if (verdict_.stopping_at() || ledger_.state().stop || judge_needs_trainer) rollback_.reset();
}

std::optional<step_number> deep_rollback::target() const {
  if (!rollback_) return std::nullopt;
  const trial_config& config = ledger_.config();
  const bool may_stop = config.early_stop && ledger_.objective() &&
                        (ledger_.objective_is_reported() || ledger_.plan().jobs.contains(ledger_.objective()->job));
  if (verdict_.asking() || (may_stop && verdict_.judged_through() != never)) return std::nullopt;
  return rollback_->to_step;
}

bool deep_rollback::carry_out(const trial_scorers& scorers) {
  const std::optional<step_number> step = target();
  if (!step || artifacts_.exporting() || !scorers.are_clear_of(*step)) return false;
  // The exports go first. If the journal is torn between the two, they are merely made again.
  artifacts_.remove_exports_after(*step);
  const std::vector<checkpoint_ref> voided = artifacts_.void_after(*step);
  ledger_.record(std::exchange(rollback_, std::nullopt).value());
  for (const checkpoint_ref& checkpoint : voided) artifacts_.remove_checkpoint(checkpoint);
  verdict_.begin_judging();
  return true;
}

}  // namespace troupe
