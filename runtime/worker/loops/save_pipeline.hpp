#pragma once

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/worker/loops/checkpoint_schedule.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Which checkpoints are due, which is being written, and how long training has waited for that one.
class save_pipeline {
public:
  explicit save_pipeline(checkpoint_schedule schedule) : schedule_{std::move(schedule)} {}

  void start_from(const training_start& start) {
    for (const step_number step : start.scheduled) schedule_.add(step);
    stalled_since_.reset();
    if (!start.checkpoint) return;
    saved_step_ = start.checkpoint->step;
    scheduled_step_ = schedule_.contains(saved_step_) ? saved_step_ : -1;
  }

  /// From now on the model asks for each.
  void leave_schedule() { schedule_ = {std::nullopt, {}}; }

  /// Of the newest that was taken, whether or not it is written yet.
  step_number saved_step() const { return saved_step_; }
  step_number next_scheduled(step_number after) const { return schedule_.after(after); }
  /// As `train_until` counts them.
  std::int64_t count() const { return count_; }
  bool is_writing() const { return writing_.has_value(); }

  void want_resume_checkpoint(bool is_wanted) { resume_is_wanted_ = is_wanted; }
  bool resume_is_due(step_number step) const { return resume_is_wanted_ && step > saved_step_; }
  /// `is_marked`: the model asks for one after this step.
  bool scheduled_is_due(step_number step, bool is_marked) const {
    return step != scheduled_step_ && (is_marked || schedule_.contains(step));
  }

  /// Training stands still from now on. Returns whether the snapshot is free to be filled.
  bool await_snapshot() {
    if (!stalled_since_) stalled_since_ = std::chrono::steady_clock::now();
    return !writing_;
  }

  /// Once it is filled.
  const save_checkpoint& hand_over(step_number step, checkpoint_kind kind, bool is_last) {
    const duration stall = std::chrono::steady_clock::now() - std::exchange(stalled_since_, std::nullopt).value();
    saved_step_ = step;
    if (kind == checkpoint_kind::scheduled) scheduled_step_ = step;
    if (kind == checkpoint_kind::scheduled && step > 0) ++count_;
    resume_is_wanted_ = false;
    return writing_.emplace(save_checkpoint{++serial_, step, kind, 1000 * to_seconds(stall), is_last});
  }

  /// Returns whether its step has turned out to be bad.
  bool on(const snapshot_released& released) {
    ensure(writing_.has_value(), "a snapshot is released only once it was handed over");
    const checkpoint_kind kind = std::exchange(writing_, std::nullopt).value().kind;
    // Resume checkpoints come at any moment, so what they notice must not steer the run. The next step or scheduled
    // checkpoint notices the same, at a place that does not depend on the clock.
    if (released.non_finite_tensor.empty() || kind == checkpoint_kind::resume) return false;
    --count_;
    return true;
  }

private:
  checkpoint_schedule schedule_;
  step_number saved_step_ = -1;
  step_number scheduled_step_ = -1;  // The newest that has a scheduled checkpoint.
  std::optional<save_checkpoint> writing_;
  std::int64_t serial_ = 0;
  std::int64_t count_ = 0;
  std::optional<instant> stalled_since_;
  bool resume_is_wanted_ = false;
};

}  // namespace troupe
