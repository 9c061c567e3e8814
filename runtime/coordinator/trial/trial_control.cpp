#include "runtime/coordinator/trial/trial_control.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

trial_control::trial_control(trial_plan plan, trial_state state, instant now)
    : ledger_{std::move(plan), std::move(state)},
      scorers_{ledger_, verdict_, trainer_.life(), now},
      jobs_{scorers_.lives()} {
  jobs_.insert(jobs_.begin(), &trainer_.life());
  if (!ledger_.state().started) ledger_.record(ledger_.plan().start);
  if (ledger_.plan().fork && ledger_.state().checkpoints.empty()) artifacts_.copy_from_parent();
  verdict_.begin_judging();
  if (const auto limit = ledger_.plan().timeout_secs) timeout_at_ = now + from_seconds(*limit);
}

job_life* trial_control::find_job(const job_id& job) { return job.trains() ? &trainer_.life() : scorers_.life(job); }

void trial_control::on(const worker_awaited& awaited, instant now) {
  if (job_life* job = find_job(awaited.attempt.job)) job->on_awaited(awaited, now);
}

void trial_control::on(const worker_hired& hired, instant now) {
  hired.attempt.job.trains() ? trainer_.on_hired(hired, scorers_.need_trainer(), now) : scorers_.on(hired, now);
}

void trial_control::on(const worker_recalled& recall, instant now) {
  if (job_life* job = find_job(recall.attempt.job); job != nullptr && job->attempt() == recall.attempt)
    job->stop(recall.attempt.job.trains() ? save::yes : save::no, now);
}

void trial_control::on(const worker_gone& gone, instant now) {
  if (!gone.attempt.job.trains()) return scorers_.on(gone, now);
  const bool counted = trainer_.life().on_gone(gone, now);
  if (counted) scorers_.on_trainer_gone(gone.attempt);
}

void trial_control::on_report(const job_warning& warning, job_life& /*job*/, instant /*now*/) {
  constexpr std::size_t most_warnings = 100;
  if (state().warnings.size() < most_warnings && !state().warnings.contains(warning.text))
    ledger_.record(events::job_warned{warning.attempt.job, warning.text});
}

void trial_control::on_report(const job_inexact& report, job_life& /*job*/, instant /*now*/) {
  // Only the objective's job chooses what is exported as the best.
  const std::optional<objective_config>& objective = ledger_.config().objective;
  if (report.finding.cause == inexact_cause::other_weights && (!objective || objective->job != report.finding.job))
    return;
  trainer_.on_inexact(report);
}

void trial_control::on_report(const job_ready& ready, job_life& job, instant /*now*/) {
  job.on_ready();
  if (!ready.attempt.job.trains()) job.set_status(job_state::ready, "ready");
}

void trial_control::on_report(job_failed failure, job_life& job, instant now) {
  // With a scorer out of its way, it is no second failure at the same step.
  if (failure.kind == failure_kind::device_is_full)
    failure.kind = scorers_.make_room_for(failure.attempt.job) ? failure_kind::crash : failure_kind::task_error;
  if (failure.kind == failure_kind::internal)
    throw internal_error{fmt::format("in {} at step {}: {}", failure.attempt.job, failure.step, failure.text)};
  if (failure.kind == failure_kind::storage) ledger_.abort(failure.text);
  if (failure.kind == failure_kind::damaged_checkpoint) artifacts_.on_damage(failure.step, failure.text);
  failure.attempt.job.trains() ? trainer_.on_failed(failure, now) : job.on_failed(failure, now);
}

decisions trial_control::decide(instant now) {
  if (ledger_.closed()) return ledger_.take();
  watch_clocks(now);
  wake_at(trainer_.await_autopsy(now));
  const bool winding_down = interrupted_ || timed_out_;
  if (!winding_down) verdict_.ask();
  deep_.give_way(scorers_);
  carry_out_stop();

  const bool awaits_room = scorers_.move_inline(now) && trainer_.life().is(job_life::phase::absent);
  if (awaits_room) trainer_.life().stop(save::no, now);
  // The trainer is hired first, and is told how far to go after the scorers have taken what they can.
  const bool trains = (trainer_.has_work() || scorers_.need_trainer()) && !winding_down && !verdict_.stopping_at() &&
                      !deep_.pending() && !failure();
  if (trains) {
    if (!awaits_room) wake_at(trainer_.keep_training(now));
  } else if (!winding_down && will_finish_script()) {
    trainer_.keep_for_finishing(now);
  } else {
    trainer_.life().stop(interrupted_ ? save::yes : save::no, now);
  }
  // Parking a script's trainer is all that a stop may have been waiting for, and no message need follow.
  if (carry_out_stop()) return decide(now);
  if (winding_down) {
    scorers_.stop_all(now);
  } else if (const std::optional<step_number> target = deep_.target()) {
    scorers_.clear(*target, now);
  } else {
    wake_at(scorers_.steer({.more_to_come = trains, .can_score = trainer_.can_score()}, now));
  }
  if (!winding_down && trainer_.life().is(job_life::phase::absent) && deep_.carry_out(scorers_)) {
    // A scorer may have failed on nothing but the weights that are void now.
    for (job_life* job : jobs_) job->forgive();
    return decide(now);
  }
  trainer_.give_result();
  trainer_.permit(scorers_.least_room());

  if (!interrupted_ && !deep_.target()) artifacts_.steer_exports();
  artifacts_.remove_expired(true, trainer_.checkpoint_in_use());
  for (const job_life* job : jobs_) wake_at(job->deadline());
  finish_if_idle();
  return ledger_.take();
}

void trial_control::watch_clocks(instant now) {
  // After Ctrl-Z or a suspend, this is late itself, and heartbeats are waiting to be read.
  const duration tolerance = from_seconds(std::min(ledger_.config().recovery.hang_timeout_secs / 8, 1.0));
  const bool overslept = deadline_ && now - *deadline_ > tolerance;
  for (job_life* job : jobs_) {
    if (overslept) job->excuse_silence(now);
    job->check_deadline(now);
  }
  timed_out_ = timeout_at_ && now >= *timeout_at_;
  deadline_ = timed_out_ ? std::nullopt : timeout_at_;
}

bool trial_control::carry_out_stop() {
  const std::optional<step_number> last = verdict_.stopping_at();
  if (!last || !trainer_.is_still() || scorers_.leased_after(*last)) return false;
  const std::vector<checkpoint_ref> voided = artifacts_.void_after(*last);
  verdict_.record_stop();
  for (const checkpoint_ref& checkpoint : voided) artifacts_.remove_checkpoint(checkpoint);
  for (job_life* job : jobs_) job->forgive();
  return true;
}

bool trial_control::will_finish_script() const {
  if (!ledger_.has_code_to_finish() || verdict_.prunes() || failure()) return false;
  // A trainer is not kept waiting for a job that this invocation leaves out.
  return std::ranges::all_of(ledger_.config().scorers, [&](const auto& scorer) {
    return ledger_.plan().jobs.contains(scorer.first) || state().owed(scorer.first).empty();
  });
}

std::optional<std::string> trial_control::failure() const {
  const trial_plan& plan = ledger_.plan();
  if (timed_out_)
    return fmt::format("it ran for longer than sweep.trial_timeout_secs = {}", plan.timeout_secs.value_or(0));
  if (!state().checkpoints.empty() && !state().newest_whole())
    return fmt::format("every checkpoint in {} is damaged; restore one, or start again in another --dir",
                       (plan.run_directory / layout::checkpoints(plan.id)).string());
  for (const job_life* job : jobs_)
    if (job->gave_up()) return job->gave_up();
  return std::nullopt;
}

/// None if the jobs that could settle it are not part of this invocation.
std::optional<events::trial_ended> trial_control::outcome() const {
  const std::optional<score> best = state().exports.contains(layout::best_export) ? state().best() : std::nullopt;
  if (verdict_.is_complete() && !ledger_.has_code_to_finish())
    return events::trial_ended{state().stop ? state().stop->outcome : trial_outcome::completed, ledger_.end_step(),
                               best, ""};
  if (const auto reason = failure())
    return events::trial_ended{trial_outcome::failed, state().newest_whole().value_or(0), best, *reason,
                               std::ranges::any_of(jobs_, &job_life::misused)};
  if (const auto& halt = state().halt; halt && verdict_.judged_through() == never)
    return events::trial_ended{trial_outcome::diverged, halt->step, best, halt->reason};
  return std::nullopt;
}

void trial_control::finish_if_idle() {
  if (artifacts_.exporting() || verdict_.asking() || !std::ranges::all_of(jobs_, &job_life::gone)) return;
  std::optional<events::trial_ended> ended = interrupted_ ? std::nullopt : outcome();
  if (ended) {
    ended->phase = static_cast<int>(state().phases.size()) + 1;
    artifacts_.remove_outdated_final();
    artifacts_.remove_expired(ended->outcome == trial_outcome::failed, std::nullopt);
    ledger_.record(*ended);
  }
  deadline_.reset();
  ledger_.close(trial_finished{ledger_.plan().id, ended, state().objective_now(std::nullopt)});
}

}  // namespace troupe
