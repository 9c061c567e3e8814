#include "runtime/worker/loops/training_loop.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/worker/loops/replicated_training.hpp"

namespace troupe {
namespace {

/// Bounds the outcomes that a model holds back.
constexpr step_number longest_range = 1024;

}  // namespace

training_loop::training_loop(const start_job& start, job_tools tools, job_vitals& vitals,
                             std::shared_ptr<snapshot> buffer, save_sink save)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      buffer_{std::move(buffer)},
      save_{std::move(save)},
      model_{make_model(start.start)},
      saves_{{setup_.config.checkpoint.every_steps ? setup_.config.checkpoint.every_steps : model_->checkpoint_every(),
              setup_.config.checkpoint.at_steps}} {
  if (phase_start_) saves_.leave_schedule();
  restore(start.start);
}

std::unique_ptr<training_model> training_loop::make_model(const training_start& start) {
  auto [model, later] = start_model(start, setup_, tools_, vitals_);
  if (later) {
    phase_start_ = start.phases.back().last.step;
    non_finite_in_phase_ = std::move(later->non_finite_at_start);
  }
  return with_followers(std::move(model), setup_);
}

/// Another model's losses say nothing of a spike in this one's.
void training_loop::begin_phase() {
  position_.recent_losses.clear();
  position_.non_finite_at_start = non_finite_in_phase_;
}

bool training_loop::run_errand(std::optional<step_number> own_step) {
  const bool worked = errands_.advance(own_step);
  std::optional<next_phase> later = errands_.take_next_phase();
  if (!later) return worked;
  tools_.report(later->news);
  // One that was parked has counted steps and checkpoints that are void.
  if (!own_step) throw job_error{failure_kind::needs_restart, "the script has come to its next loop"};
  phase_start_ = position_.step;
  non_finite_in_phase_ = std::move(later->non_finite_at_start);
  saves_.leave_schedule();
  begin_phase();
  mark_ = step_mark::none;
  meter_.start_at(position_.step);
  return true;
}

// Only a job that has failed is started again from what it held. A leader is not told when a follower has.
training_loop::~training_loop() {
  if (!error_ && setup_.crew.empty()) tools_.held->reset();
}

void training_loop::restore(const training_start& start) {
  jumps_ = start.jumps;
  rates_ = start.rates;
  saves_.start_from(start);
  tools_.held->reset();
  if (start.checkpoint) {
    vitals_.loading = true;
    vitals_.step = start.checkpoint->step;
  }
  if (setup_.held) {
    restore_held(*std::exchange(setup_.held, std::nullopt));
  } else if (start.checkpoint) {
    const checkpoint_reader checkpoint = tools_.files.open(setup_, start.checkpoint->step);
    call_task([&] { model_->restore(checkpoint); });
    position_ = checkpoint.position();
    buffer_->stored = checkpoint.listed_parts();
  }
  if (position_.step == phase_start_) begin_phase();
  mark_ = step_mark::none;
  paused_at_ = -1;
  meter_.start_at(position_.step);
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
  if (!losses_.on(order)) return;
  error_ = nullptr;
  restore(order.start);
}

void training_loop::on(const examine_step& order) {
  if (!losses_.awaits_roll_back()) return;
  if (order.ends_trainer && !error_)
    error_ = std::make_exception_ptr(job_error{failure_kind::needs_restart, "it has made room for an autopsy"});
  model_->begin_autopsy(order, *tools_.held, opener_for(setup_, tools_));
}

void training_loop::on(const save_resume_checkpoint& /*order*/) {
  saves_.want_resume_checkpoint(true);
  model_->pause();
}

void training_loop::on(const stop_job& order) {
  const phase saving = phase_ == phase::parked ? phase::ending_step_to_stop : phase::saving_to_stop;
  phase_ = std::max(phase_, order.save ? saving : phase::stopped);
  saves_.want_resume_checkpoint(order.save);
  model_->pause();
}

void training_loop::on(const park_trainer& /*order*/) {
  phase_ = std::max(phase_, phase_ == phase::saving_to_stop ? phase::ending_step_to_stop : phase::parked);
  model_->pause();
}

void training_loop::on(const snapshot_released& released) {
  position_.non_finite_at_start = buffer_->position.non_finite_at_start;
  if (!saves_.on(released)) return;
  losses_.on_bad_checkpoint(buffer_->position, released.non_finite_tensor);
  model_->pause();
}

bool training_loop::finished() const {
  return phase_ >= phase::saving_to_stop && !saves_.is_writing() &&
         (phase_ == phase::stopped || steps_ != steps::under_way);
}

bool training_loop::advance() {
  if (errands_.finished()) return false;
  switch (phase_) {
  case phase::training:
  case phase::saving_to_stop:
    return !losses_.awaits_roll_back() && advance_training();
  case phase::parked:
  case phase::ending_step_to_stop:
    return advance_parked();
  default:
    return false;
  }
}

bool training_loop::advance_training() {
  // The result that a step waits for never comes if its checkpoint has turned out to be bad.
  if (steps_ == steps::under_way || (steps_ == steps::waiting_for_result && !losses_.has_bad_step())) return step();
  if (losses_.has_bad_step() || error_) {
    // The checkpoint being written is the one to go back to, unless it turns out to hold an earlier bad step.
    if (!saves_.is_writing()) report_trouble();
    return false;
  }
  const step_number at = position_.step;
  if (saves_.scheduled_is_due(at, mark_ != step_mark::none)) return save(checkpoint_kind::scheduled);
  if (phase_ == phase::saving_to_stop) return advance_stopping();
  if (saves_.resume_is_due(at) && !saves_.is_writing()) return save(checkpoint_kind::resume);
  if (errands_.any() && at == saves_.saved_step()) return !saves_.is_writing() && run_errand(at);
  const bool at_end = mark_ == step_mark::last || mark_ == step_mark::data_ended;
  if (at_end || at >= permit_.step || saves_.count() >= permit_.checkpoints) return rest();
  return wants_hold() ? hold() : step();
}

bool training_loop::advance_stopping() {
  if (saves_.resume_is_due(position_.step)) return save(checkpoint_kind::resume);
  if (saves_.is_writing()) return false;
  phase_ = phase::stopped;
  if (mark_ == step_mark::last || mark_ == step_mark::data_ended || errands_.any()) return false;
  plan_steps();
  model_->try_step(position_.step + 1);
  return false;
}

bool training_loop::advance_parked() {
  if (steps_ != steps::none_under_way) return step();
  if (phase_ != phase::parked || saves_.is_writing() || !errands_.any()) return false;
  if (error_) throw job_error{failure_kind::needs_restart, "the script failed in a step that no longer counts"};
  return run_errand(std::nullopt);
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
  if (paused_at_ == position_.step || (mark_ == step_mark::data_ended && saves_.is_writing())) return;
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
  return std::min({permit_.step, hold_at > step ? hold_at : permit_.step, saves_.next_scheduled(step),
                   ((step / log_every) + 1) * log_every, step + longest_range,
                   jump == jumps_.end() ? permit_.step : jump->first});
}

void training_loop::plan_steps() {
  if (const auto jump = jumps_.find(position_.step); jump != jumps_.end()) model_->skip_to(jump->second);
  const auto later_rate = rates_.upper_bound(position_.step);
  model_->scale_rates(later_rate == rates_.begin() ? 1 : std::prev(later_rate)->second);
  const std::ranges::subrange jumps{jumps_.begin(), jumps_.upper_bound(position_.step)};
  const std::ranges::subrange rates{rates_.begin(), later_rate};
  model_->set_lineage(hash_of(fmt::format("{} {}", fmt::join(jumps, ""), fmt::join(rates, ""))));
}

bool training_loop::step() {
  step_result result;
  try {
    if (steps_ == steps::none_under_way) {
      vitals_.step = position_.step + 1;
      paused_at_ = -1;
      plan_steps();
    }
    result = call_task([&] { return model_->step(end_of_range()); });
  } catch (const std::exception& error) {
    // It may only be the consequence of a bad step that has not been noticed yet.
    error_ = std::current_exception();
    steps_ = steps::none_under_way;
    vitals_.awaiting = false;
    if (const auto* script = dynamic_cast<const failure_at_step*>(&error)) vitals_.step = script->step();
    check_outcomes(true);
    return true;
  }
  const auto* awaited = std::get_if<under_way>(&result);
  steps_ = awaited == nullptr          ? steps::none_under_way
           : awaited->waits_for_troupe ? steps::waiting_for_result
                                       : steps::under_way;
  vitals_.awaiting = steps_ == steps::under_way;
  if (const auto* made = std::get_if<stepped>(&result)) on_stepped(*made);
  if (std::holds_alternative<data_ended>(result)) mark_ = step_mark::data_ended;
  return awaited == nullptr;
}

void training_loop::on_stepped(const stepped& made) {
  vitals_.step = position_.step = made.step;
  position_.next_batch = made.next_batch;
  mark_ = made.wants_checkpoint ? step_mark::wants_checkpoint : step_mark::none;
  if (made.last) mark_ = step_mark::last;
  const bool logs = made.step % setup_.config.train.log_every == 0 || made.last;
  check_outcomes(logs);
  if (logs && !losses_.has_bad_step()) report_progress();
}

void training_loop::check_outcomes(bool wait) {
  const std::vector<step_outcome> outcomes = model_->take_outcomes(wait);
  record_.write(outcomes);
  for (const step_outcome& outcome : outcomes) {
    if (losses_.has_bad_step()) return;
    losses_.check(outcome, position_.recent_losses);
    meter_.add(outcome, position_);
  }
}

void training_loop::report_progress() {
  // A script need log no loss while it only gathers experience.
  if (position_.loss_weight == 0 && setup_.config.engine() == engine_kind::script) return;
  const std::optional<step_number> last = mark_ == step_mark::last ? position_.step : model_->last_step();
  events::progress progress = meter_.take(position_, last);
  progress.usage = model_->take_usage();
  tools_.report(training_progress{setup_.attempt, unix_time(), std::move(progress), model_->replay_terms()});
}

bool training_loop::save(checkpoint_kind kind) {
  check_outcomes(true);
  if (losses_.has_bad_step()) return true;
  if (!saves_.await_snapshot()) return false;
  vitals_.loading = true;
  tools_.held->reset();
  call_task([&] { model_->capture(*buffer_); });
  buffer_->position = position_;
  save_(saves_.hand_over(position_.step, kind, mark_ == step_mark::last));
  return true;
}

bool training_loop::wants_hold() const {
  const std::optional<step_number> due = model_->hold_due();
  return due && *due <= position_.step && position_.step > saves_.saved_step() && !saves_.is_writing();
}

bool training_loop::hold() {
  check_outcomes(true);
  if (losses_.has_bad_step()) return true;
  vitals_.loading = true;
  tools_.held->reset();
  held_copy copy = call_task([&] { return model_->hold(); });
  const training_path taken{setup_.script.run_id,   setup_.attempt, saves_.saved_step(),
                            setup_.careful_through, jumps_,         rates_};
  *tools_.held = held_state{taken, position_, std::move(copy), buffer_->stored, 0, setup_.crew.size()};
  return true;
}

void training_loop::report_trouble() {
  if (!losses_.has_bad_step()) std::rethrow_exception(error_);
  model_->take_outcomes(true);
  loss_out_of_bounds bad = losses_.report();
  if (const held_slot& held = *tools_.held) bad.held_step = held->position.step;
  const step_number onset = losses_.onset();
  if (model_->can_examine(onset - bad.held_step.value_or(saves_.saved_step()))) bad.to_examine = onset;
  // A GPU seldom has room for two.
  bad.needs_restart =
      steps_ != steps::none_under_way || !model_->can_restore() || (bad.to_examine && model_->uses_gpu());
  tools_.report(std::move(bad));
}

}  // namespace troupe
