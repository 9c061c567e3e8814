#pragma once

#include <fmt/format.h>

#include "runtime/worker/loops/bad_step.hpp"
#include "runtime/worker/loops/spike_rule.hpp"

namespace troupe {

/// Finds the earliest bad step, and keeps it until it is rolled back.
class loss_watch {
public:
  loss_watch(attempt_id attempt, const recovery_config& recovery) : attempt_{std::move(attempt)}, recovery_{recovery} {}

  bool has_bad_step() const { return bad_.has_value(); }
  bool awaits_roll_back() const { return bad_ && bad_->serial > 0; }

  /// Adds a good step's loss to the `recent` ones.
  void check(const step_outcome& outcome, std::vector<score>& recent) {
    if (const std::optional<std::string> reason = why_bad(outcome, recovery_)) {
      bad_ = {attempt_, outcome.step, outcome.next_batch,
              *reason + (outcome.replica ? fmt::format(" on replica {}", *outcome.replica) : "")};
    } else if (outcome.weight > 0) {
      if (const std::optional<spike> found = note_loss(recent, {outcome.step, outcome.loss}, recovery_))
        bad_ = {attempt_, outcome.step, outcome.next_batch, found->reason, false, found->first_step};
    }
  }

  /// This is earlier than any bad step found since, and the earliest one counts.
  void on_bad_checkpoint(const training_position& saved, const std::string& tensor) {
    bad_ = {attempt_, saved.step, saved.next_batch, tensor + " is not finite"};
  }

  const loss_out_of_bounds& report(bool needs_restart) {
    bad_.value().needs_restart = needs_restart;
    bad_->serial = ++reports_;
    return *bad_;
  }

  /// Returns false if the order is stale.
  bool on(const roll_back& order) {
    if (!awaits_roll_back() || order.serial != bad_.value().serial) return false;
    bad_.reset();
    return true;
  }

private:
  attempt_id attempt_;
  const recovery_config& recovery_;
  std::optional<loss_out_of_bounds> bad_;
  std::int64_t reports_ = 0;
};

}  // namespace troupe
