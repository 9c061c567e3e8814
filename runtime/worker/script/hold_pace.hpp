#pragma once

#include <algorithm>
#include <cmath>

#include "messages/vocabulary.hpp"

namespace troupe {

/// When to copy a script's state to memory: as often as costs it under 1% of its time.
class hold_pace {
public:
  explicit hold_pace(step_number log_every) : log_every_{log_every} {}

  /// The copy is due once this step is made. Until then it is an estimate, which each report of steps improves.
  step_number due() const { return due_; }

  double step_secs() const { return step_secs_; }

  void on_steps(step_number step, step_number count, double secs) {
    trained_secs_ += secs;
    step_secs_ = std::max(secs / static_cast<double>(count), 1e-6);
    if (step < due_ || trained_secs_ < interval()) plan(step);
  }

  /// For any purpose.
  void on_copied(step_number step, double secs) {
    // The lesser of two, since the first copy also lays the memory out, and any may be held up.
    // Until there are two, it is taken to be quick, so that the second comes within a second.
    copy_secs_ = std::min(secs, last_copy_secs_ > 0 ? last_copy_secs_ : 0.005);
    last_copy_secs_ = secs;
    start_over(step);
  }

  void start_over(step_number step) {
    trained_secs_ = 0;
    plan(step);
  }

private:
  double interval() const { return std::max(0.1, 150 * copy_secs_); }

  /// Where that costs little, it comes just before a logged step. A restart then replays one, and compares its loss.
  void plan(step_number step) {
    due_ = step + 1;
    if (step_secs_ == 0) return;
    due_ = std::max(due_, step + static_cast<step_number>(std::ceil((interval() - trained_secs_) / step_secs_)));
    const step_number before_log = (((due_ / log_every_) + 1) * log_every_) - 1;
    if (static_cast<double>(before_log - due_) * step_secs_ <= 4 * interval()) due_ = before_log;
  }

  step_number log_every_;
  step_number due_ = 1;
  double trained_secs_ = 0;
  double step_secs_ = 0;
  double copy_secs_ = 0;
  double last_copy_secs_ = 0;
};

}  // namespace troupe
