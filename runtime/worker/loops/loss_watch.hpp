#pragma once

#include <fmt/format.h>

#include <deque>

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
              *reason + (outcome.replica ? fmt::format(" on rank {}", *outcome.replica) : "")};
    } else if (outcome.weight > 0) {
      lead_up_.push_back({outcome.step, outcome.loss});
      if (lead_up_.size() > lead_up_steps) lead_up_.pop_front();
      if (const std::optional<spike> found = note_loss(recent, {outcome.step, outcome.loss}, recovery_))
        bad_ = {attempt_, outcome.step, outcome.next_batch, found->reason, false, found->first_step};
    }
  }

  /// This is earlier than any bad step found since, and the earliest one counts.
  void on_bad_checkpoint(const training_position& saved, const std::string& tensor) {
    bad_ = {attempt_, saved.step, saved.next_batch, tensor + " is not finite"};
  }

  /// Where the trouble began. A loss often explodes for some steps before it stops being finite.
  step_number onset() const {
    constexpr double explosion = 10;
    const loss_out_of_bounds& bad = bad_.value();
    double highest = 0;
    for (auto loss = lead_up_.begin(); loss != lead_up_.end() && loss->step < bad.step && !bad.spike_from; ++loss) {
      const auto has_exploded = [&](const score& later) { return later.value > explosion * highest; };
      if (highest > 0 && std::all_of(loss, lead_up_.end(), has_exploded)) return loss->step;
      highest = std::max(highest, std::abs(loss->value));
    }
    return bad.spike_from.value_or(bad.step);
  }

  const loss_out_of_bounds& report() {
    bad_.value().serial = ++reports_;
    return *bad_;
  }

  /// Returns false if the order is stale.
  bool on(const roll_back& order) {
    if (!awaits_roll_back() || order.serial != bad_.value().serial) return false;
    bad_.reset();
    lead_up_.clear();
    return true;
  }

private:
  static constexpr std::size_t lead_up_steps = 64;

  std::deque<score> lead_up_;
  attempt_id attempt_;
  const recovery_config& recovery_;
  std::optional<loss_out_of_bounds> bad_;
  std::int64_t reports_ = 0;
};

}  // namespace troupe
