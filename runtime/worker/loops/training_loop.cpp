#include "runtime/worker/loops/training_loop.hpp"

#include "runtime/core/storage/run_layout.hpp"
#include "runtime/worker/libtorch/rules/learning_rate.hpp"
#include "runtime/worker/loops/bad_step.hpp"

namespace troupe {
namespace {

instant now() { return std::chrono::steady_clock::now(); }

}  // namespace

training_loop::training_loop(const start_job& start, job_tools tools, job_vitals& vitals,
                             std::shared_ptr<snapshot> buffer, save_sink save)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      buffer_{std::move(buffer)},
      save_{std::move(save)},
      length_{setup_.config, setup_.data},
      schedule_{setup_.config.checkpoint, length_.last_step()},
      learner_{tools_.learning.make_learner(setup_, !start.start.checkpoint)} {
  restore(start.start);
}

void training_loop::restore(const training_start& start) {
  jumps_ = start.jumps;
  if (start.checkpoint) {
    vitals_.loading = true;
    vitals_.step = saved_step_ = *start.checkpoint;
    const checkpoint_reader checkpoint{
        tools_.files, setup_.run_directory / layout::checkpoint(setup_.attempt.trial, saved_step_), saved_step_};
    learner_->restore(checkpoint);
    position_ = checkpoint.position();
  }
  paused_at_ = -1;
  reported_at_ = now();
  reported_step_ = position_.step;
}

void training_loop::on(const roll_back& order) {
  if (!awaiting_roll_back_ || order.next_batch != bad_.value().next_batch) return;
  awaiting_roll_back_ = false;
  bad_.reset();
  error_ = nullptr;
  stalled_since_.reset();
  restore(order.start);
}

void training_loop::on(const stop_job& order) {
  stopping_ = true;
  save_before_stopping_ = resume_save_wanted_ = order.save;
}

void training_loop::on(const snapshot_released& released) {
  const std::optional<save_checkpoint> written = std::exchange(writing_, std::nullopt);
  const training_position& saved = buffer_->position;
  position_.non_finite_at_start = saved.non_finite_at_start;
  // Resume checkpoints come at any moment, so what they notice must not steer the run. The next step or scheduled
  // checkpoint notices the same, at a place that does not depend on the clock.
  if (released.non_finite_tensor.empty() || !written || written->kind == checkpoint_kind::resume) return;
  // This is earlier than any bad step found since, and the earliest one counts.
  bad_ = {setup_.attempt, saved.step, saved.next_batch, released.non_finite_tensor + " is not finite"};
}

bool training_loop::advance() {
  if (awaiting_roll_back_ || (stopping_ && !save_before_stopping_)) return false;
  if (bad_ || error_) {
    // The checkpoint being written is the one to go back to, unless it turns out to hold an earlier bad step.
    if (!writing_) report_trouble();
    return false;
  }
  if (position_.step > saved_step_) {
    if (schedule_.contains(position_.step)) return save(checkpoint_kind::scheduled);
    if (resume_save_wanted_ && (stopping_ || !writing_)) return save(checkpoint_kind::resume);
  }
  if (stopping_) return false;
  if (position_.step >= until_) {
    if (std::exchange(paused_at_, position_.step) != position_.step)
      tools_.report(training_paused{setup_.attempt, position_.step});
    return false;
  }
  step();
  return true;
}

void training_loop::step() {
  const trial_config& config = setup_.config;
  if (const auto jump = jumps_.find(position_.step); jump != jumps_.end()) position_.next_batch = jump->second;
  const std::int64_t batches = length_.batches_in_step(position_.next_batch);
  const step_plan plan{
      .step = position_.step + 1,
      .epoch = length_.epoch_after(position_.next_batch + batches),
      .first_batch = position_.next_batch,
      .batches = batches,
      .learning_rate = learning_rate_after(position_.step, config.optimizer.learning_rate, config.optimizer.schedule)};
  vitals_.step = plan.step;
  unchecked_.push_back(plan);
  try {
    learner_->step(plan);
  } catch (const std::exception&) {
    // It may only be the consequence of a bad step that has not been noticed yet.
    error_ = std::current_exception();
    check_outcomes(true);
    return;
  }
  position_.step = plan.step;
  position_.next_batch += batches;
  const bool logs = plan.step % config.train.log_every == 0 || plan.step == length_.last_step();
  check_outcomes(logs);
  if (logs && !bad_) report_progress(plan);
}

void training_loop::check_outcomes(bool wait) {
  for (const step_outcome& outcome : learner_->take_outcomes(wait)) {
    const step_plan plan = unchecked_.front();
    unchecked_.pop_front();
    if (bad_) continue;
    if (auto reason = why_bad(plan.step, outcome.loss, outcome.gradients_finite, setup_.config.recovery))
      bad_ = {setup_.attempt, plan.step, plan.first_batch + plan.batches, std::move(*reason)};
    position_.loss_sum += outcome.loss * outcome.weight;
    position_.loss_weight += outcome.weight;
  }
  if (wait) unchecked_.clear();
}

void training_loop::report_progress(const step_plan& plan) {
  const instant time = now();
  const double seconds = to_seconds(time - std::exchange(reported_at_, time));
  const auto steps = static_cast<double>(plan.step - std::exchange(reported_step_, plan.step));
  tools_.report(training_progress{setup_.attempt,
                                  unix_time(),
                                  {.step = plan.step,
                                   .epoch = plan.epoch,
                                   .loss = position_.loss_sum / position_.loss_weight,
                                   .learning_rate = plan.learning_rate,
                                   .steps_per_sec = steps / seconds,
                                   .last_step = length_.last_step()}});
  position_.loss_sum = position_.loss_weight = 0;
}

bool training_loop::save(checkpoint_kind kind) {
  check_outcomes(true);
  if (bad_) return true;
  if (!stalled_since_) stalled_since_ = now();
  if (writing_) return false;
  vitals_.loading = true;
  learner_->capture(*buffer_);
  buffer_->position = position_;
  writing_ = {++saves_, position_.step, kind, 1000 * to_seconds(now() - *stalled_since_)};
  stalled_since_.reset();
  saved_step_ = position_.step;
  resume_save_wanted_ = false;
  save_(*writing_);
  return true;
}

void training_loop::report_trouble() {
  if (!bad_) std::rethrow_exception(error_);
  awaiting_roll_back_ = true;
  learner_->take_outcomes(true);
  unchecked_.clear();
  tools_.report(*bad_);
}

}  // namespace troupe
