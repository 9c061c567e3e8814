#pragma once

#include "runtime/coordinator/trial/trial_artifacts.hpp"
#include "runtime/coordinator/trial/trial_scorers.hpp"

namespace troupe {

/// A rollback past published checkpoints. Those are judged first, so that an early stop among them counts however slow
/// its evaler was. Then every job lets go of them, and the trainer starts anew.
class deep_rollback {
public:
  deep_rollback(trial_ledger& ledger, trial_verdict& verdict, trial_artifacts& artifacts)
      : ledger_{ledger}, verdict_{verdict}, artifacts_{artifacts} {}

  void begin(events::rolled_back rollback) { rollback_ = std::move(rollback); }
  /// Gives way to an early stop, or to work that needs the trainer first. That will meet the bad step again.
  void give_way(const trial_scorers& scorers);

  bool pending() const { return rollback_.has_value(); }
  /// The step to go back to, once nothing but the jobs stands in the way.
  std::optional<step_number> target() const;
  /// Call while the trainer is gone. Returns whether it is done.
  bool carry_out(const trial_scorers& scorers);

private:
  trial_ledger& ledger_;
  trial_verdict& verdict_;
  trial_artifacts& artifacts_;
  std::optional<events::rolled_back> rollback_;
};

}  // namespace troupe
