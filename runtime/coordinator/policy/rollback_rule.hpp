#pragma once

#include "messages/jobs.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

/// Where a trial goes back to after a bad step. It looks only at what the trainer has done, and at no checkpoint that
/// retention might or might not have got round to, so the answer does not depend on any scorer's pace.
class rollback_rule {
public:
  /// `fork` is null unless the trial began from another run's checkpoint.
  rollback_rule(const recovery_config& recovery, const trial_state& state, const events::forked* fork);

  /// The oldest checkpoint that a rollback may yet need. It never falls.
  step_number floor() const;
  /// None if the trial has to halt.
  std::optional<events::rolled_back> after(const loss_out_of_bounds& bad) const;
  std::string halt_reason(const loss_out_of_bounds& bad, const std::vector<step_findings>& autopsy = {}) const;
  rate_scales rates() const;

private:
  std::optional<step_number> newest_before(step_number step) const;
  bool is_spent() const;
  /// Whether the last rollback left out only the bad batches, and this step shows that they were not the cause.
  bool narrow_try_failed(const loss_out_of_bounds& bad, step_number newest) const;
  std::string advice(const loss_out_of_bounds& bad) const;

  const recovery_config& recovery_;
  const trial_state& state_;
  std::vector<step_number> scheduled_;
  std::vector<const events::rolled_back*> rollbacks_;
  double first_scale_;
};

}  // namespace troupe
