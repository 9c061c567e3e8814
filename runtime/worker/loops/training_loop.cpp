#include "runtime/worker/loops/training_loop.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/overloaded.hpp"
#include "runtime/worker/loops/bad_step.hpp"
#include "runtime/worker/loops/replicated_training.hpp"
#include "runtime/worker/loops/spike_rule.hpp"

namespace troupe {
namespace {

/// Bounds the outcomes that a model holds back.
constexpr step_number longest_range = 1024;

instant now() { return std::chrono::steady_clock::now(); }

}  // namespace

training_loop::training_loop(const start_job& start, job_tools tools, job_vitals& vitals,
                             std::shared_ptr<snapshot> buffer, save_sink save)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      buffer_{std::move(buffer)},
      save_{std::move(save)},
      model_{with_followers(
          call_task([&] { return tools_.learning.make_training_model(setup_, !start.start.checkpoint); }), setup_)},
      schedule_{
          setup_.config.checkpoint.every_steps ? setup_.config.checkpoint.every_steps : model_->checkpoint_every(),
          setup_.config.checkpoint.at_steps} {
  restore(start.start);
}

// Only a job that has failed is started again from what it held.
training_loop::~training_loop() {
  if (!error_) tools_.held->reset();
}

void training_loop::restore(const training_start& start) {
  jumps_ = start.jumps;
  rates_ = start.rates;
  for (const step_number step : start.scheduled) schedule_.add(step);
  tools_.held->reset();
  if (start.checkpoint) {
    vitals_.loading = true;
    vitals_.step = saved_step_ = start.checkpoint->step;
    scheduled_step_ = schedule_.contains(saved_step_) ? saved_step_ : -1;
  }
  if (setup_.held) {
    restore_held(*std::exchange(setup_.held, std::nullopt));
  } else if (start.checkpoint) {
    const checkpoint_reader checkpoint = tools_.files.open(setup_, saved_step_);
    call_task([&] { model_->restore(checkpoint); });
    position_ = checkpoint.position();
    buffer_->stored = checkpoint.listed_parts();
  }
  mark_ = step_mark::none;
  paused_at_ = -1;
  reported_at_ = now();
  reported_step_ = position_.step;
}

void training_loop::restore_held(held_state held) {
  vitals_.step = held.position.step;
  call_task([&] { model_->restore_held(held); });
  position_ = held.position;
  buffer_->stored = held.stored_parts;
  held.taken.attempt = setup_.attempt;
  *tools_.held = std::move(held);
}

void training_loop::on(const train_until& permit) {
  permit_.step = std::max(permit_.step, permit.step);
  permit_.checkpoints = std::max(permit_.checkpoints, permit.checkpoints);
}

void training_loop::on(const roll_back& order) {
  if (!awaiting_roll_back_ || order.serial != bad_.value().serial) return;
  awaiting_roll_back_ = false;
  bad_.reset();
  error_ = nullptr;
  stalled_since_.reset();
  restore(order.start);
}

void training_loop::on(const save_resume_checkpoint& /*order*/) {
  resume_save_wanted_ = true;
  model_->pause();
}

void training_loop::on(const stop_job& order) {
  stopping_ = true;
  save_before_stopping_ = resume_save_wanted_ = order.save;
  model_->pause();
}

void training_loop::on(const park_trainer& /*order*/) {
  parked_ = true;
  model_->pause();
}

void training_loop::on(const snapshot_released& released) {
  ensure(writing_.has_value(), "a snapshot is released only once it was handed over");
  const checkpoint_kind kind = writing_->kind;
  writing_.reset();
  const training_position& saved = buffer_->position;
  position_.non_finite_at_start = saved.non_finite_at_start;
  // Resume checkpoints come at any moment, so what they notice must not steer the run. The next step or scheduled
  // checkpoint notices the same, at a place that does not depend on the clock.
  if (released.non_finite_tensor.empty() || kind == checkpoint_kind::resume) return;
  --checkpoints_;
  // This is earlier than any bad step found since, and the earliest one counts.
  bad_ = {setup_.attempt, saved.step, saved.next_batch, released.non_finite_tensor + " is not finite"};
  model_->pause();
}

bool training_loop::needs_scheduled_checkpoint() const {
  return position_.step != scheduled_step_ && (mark_ != step_mark::none || schedule_.contains(position_.step));
}

bool training_loop::advance() {
  if (errands_.finished() || (stopping_ && !save_before_stopping_)) return false;
  if (parked_) return advance_parked();
  if (awaiting_roll_back_) return false;
  // The result that a step waits for never comes if its checkpoint has turned out to be bad.
  if (stepping_ && !(bad_ && waits_for_result_)) return step();
  if (bad_ || error_) {
    // The checkpoint being written is the one to go back to, unless it turns out to hold an earlier bad step.
    if (!writing_) report_trouble();
    return false;
  }
  if (needs_scheduled_checkpoint()) return save(checkpoint_kind::scheduled);
  if (position_.step > saved_step_ && resume_save_wanted_ && (stopping_ || !writing_))
    return save(checkpoint_kind::resume);
  if (stopping_) return false;
  if (errands_.any() && position_.step == saved_step_) return !writing_ && errands_.advance(saved_step_);
  const bool at_end = mark_ == step_mark::last || mark_ == step_mark::data_ended;
  if (at_end || position_.step >= permit_.step || checkpoints_ >= permit_.checkpoints) return rest();
  return wants_hold() ? hold() : step();
}

bool training_loop::advance_parked() {
  if (stepping_) return step();
  if (stopping_ || writing_ || !errands_.any()) return false;
  if (error_) throw job_error{failure_kind::needs_restart, "the script failed in a step that no longer counts"};
  return errands_.advance(std::nullopt);
}

bool training_loop::rest() {
  try {
    model_->check_idle();
  } catch (const std::exception&) {
    error_ = std::current_exception();
    return true;
  }
  report_pause();
  return false;
}

void training_loop::report_pause() {
  // Until its checkpoint has proved finite, the step may yet be rolled back.
  if (paused_at_ == position_.step || (mark_ == step_mark::data_ended && writing_)) return;
  paused_at_ = position_.step;
  if (mark_ == step_mark::data_ended) tools_.report(training_ended{setup_.attempt, position_.step});
  tools_.report(training_paused{setup_.attempt, position_.step});
}

/// The next step after which this loop has something to do.
step_number training_loop::end_of_range() const {
  const step_number step = position_.step;
  const step_number log_every = setup_.config.train.log_every;
  const auto jump = jumps_.upper_bound(step);
  const step_number hold_at = model_->hold_due().value_or(0);
  return std::min({permit_.step, hold_at > step ? hold_at : permit_.step, schedule_.after(step),
                   ((step / log_every) + 1) * log_every, step + longest_range,
                   jump == jumps_.end() ? permit_.step : jump->first});
}

bool training_loop::step() {
  step_result result;
  try {
    if (!stepping_) {
      vitals_.step = position_.step + 1;
      paused_at_ = -1;
      if (const auto jump = jumps_.find(position_.step); jump != jumps_.end()) model_->skip_to(jump->second);
      const auto later_rate = rates_.upper_bound(position_.step);
      model_->scale_rates(later_rate == rates_.begin() ? 1 : std::prev(later_rate)->second);
    }
    result = call_task([&] { return model_->step(end_of_range()); });
  } catch (const std::exception& error) {
    // It may only be the consequence of a bad step that has not been noticed yet.
    error_ = std::current_exception();
    vitals_.awaiting = stepping_ = waits_for_result_ = false;
    if (const auto* script = dynamic_cast<const failure_at_step*>(&error)) vitals_.step = script->step();
    check_outcomes(true);
    return true;
  }
  stepping_ = std::holds_alternative<under_way>(result);
  waits_for_result_ = stepping_ && std::get<under_way>(result).waits_for_troupe;
  vitals_.awaiting = stepping_ && !waits_for_result_;
  std::visit(overloaded{[&](const stepped& made) { on_stepped(made); },
                        [&](const data_ended&) { mark_ = step_mark::data_ended; }, [](const under_way&) {}},
             result);
  return !stepping_;
}

void training_loop::on_stepped(const stepped& made) {
  vitals_.step = position_.step = made.step;
  position_.next_batch = made.next_batch;
  mark_ = made.wants_checkpoint ? step_mark::wants_checkpoint : step_mark::none;
  if (made.last) mark_ = step_mark::last;
  const bool logs = made.step % setup_.config.train.log_every == 0 || made.last;
  check_outcomes(logs);
  if (logs && !bad_) report_progress();
}

void training_loop::check_outcomes(bool wait) {
  for (const step_outcome& outcome : model_->take_outcomes(wait)) {
    if (bad_) return;
    if (auto reason = why_bad(outcome, setup_.config.recovery))
      bad_ = {setup_.attempt, outcome.step, outcome.next_batch,
              *reason + (outcome.replica ? fmt::format(" on replica {}", *outcome.replica) : "")};
    if (!bad_ && outcome.weight > 0) watch_for_spike(outcome);
    position_.loss_sum += outcome.loss * outcome.weight;
    position_.loss_weight += outcome.weight;
    for (const auto& [name, value] : outcome.logged) {
      position_.logged[name].sum += value;
      position_.logged[name].weight += 1;
    }
    latest_ = outcome;
  }
}

void training_loop::watch_for_spike(const step_outcome& outcome) {
  if (const auto found = note_loss(position_.recent_losses, {outcome.step, outcome.loss}, setup_.config.recovery))
    bad_ = {setup_.attempt, outcome.step, outcome.next_batch, found->reason, false, found->first_step};
}

void training_loop::report_progress() {
  // A script need log no loss while it only gathers experience.
  if (position_.loss_weight == 0 && setup_.config.engine() == engine_kind::script) return;
  metric_map means;
  for (const auto& [name, total] : position_.logged) means[name] = total.sum / total.weight;
  position_.logged.clear();
  const instant time = now();
  const auto steps = static_cast<double>(position_.step - reported_step_);
  tools_.report(training_progress{setup_.attempt,
                                  unix_time(),
                                  {.step = position_.step,
                                   .epoch = latest_.epoch,
                                   .loss = position_.loss_sum / position_.loss_weight,
                                   .learning_rate = latest_.learning_rate,
                                   .steps_per_sec = steps / to_seconds(time - reported_at_),
                                   .last_step = mark_ == step_mark::last ? position_.step : model_->last_step(),
                                   .metrics = std::move(means)}});
  reported_at_ = time;
  reported_step_ = position_.step;
  position_.loss_sum = position_.loss_weight = 0;
}

bool training_loop::save(checkpoint_kind kind) {
  check_outcomes(true);
  if (bad_) return true;
  if (!stalled_since_) stalled_since_ = now();
  if (writing_) return false;
  vitals_.loading = true;
  tools_.held->reset();
  call_task([&] { model_->capture(*buffer_); });
  buffer_->position = position_;
  writing_ = {++saves_, position_.step, kind, 1000 * to_seconds(now() - *stalled_since_), mark_ == step_mark::last};
  stalled_since_.reset();
  saved_step_ = position_.step;
  if (kind == checkpoint_kind::scheduled) scheduled_step_ = saved_step_;
  if (kind == checkpoint_kind::scheduled && saved_step_ > 0) ++checkpoints_;
  resume_save_wanted_ = false;
  save_(*writing_);
  return true;
}

bool training_loop::wants_hold() const {
  const std::optional<step_number> due = model_->hold_due();
  return due && *due <= position_.step && position_.step > saved_step_ && !writing_;
}

bool training_loop::hold() {
  check_outcomes(true);
  if (bad_) return true;
  vitals_.loading = true;
  held_slot last = std::exchange(*tools_.held, std::nullopt);
  std::optional<held_copy> copy = call_task([&] { return model_->hold(); });
  const training_path taken{setup_.run_directory, setup_.attempt, saved_step_, setup_.careful_through, jumps_, rates_};
  *tools_.held = copy ? held_state{taken, position_, std::move(*copy), buffer_->stored} : std::move(last);
  return true;
}

void training_loop::report_trouble() {
  if (!bad_) std::rethrow_exception(error_);
  awaiting_roll_back_ = true;
  model_->take_outcomes(true);
  bad_->needs_restart = stepping_ || !model_->can_restore();
  bad_->serial = ++bad_steps_;
  tools_.report(*bad_);
}

}  // namespace troupe
