#include "runtime/coordinator/control/trial_control.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr int most_repairs = 3;

/// What is wrong with a result, if anything.
std::optional<std::string> fault_in(const std::string& job, step_number step, const metric_map& metrics,
                                    const std::optional<objective_config>& objective) {
  if (metrics.empty()) return "its result is empty";
  const std::string reported = "; it reported " + joined(keys_of(metrics));
  if (step <= 0) return "its result has no step" + reported;
  if (objective && objective->job == job && !metrics.contains(objective->metric))
    return "its result lacks the objective " + quoted_value(objective->metric) + reported;
  return std::nullopt;
}

}  // namespace

trial_control::trial_control(trial_plan plan, trial_state state, instant now)
    : plan_{std::move(plan)},
      ledger_{plan_.id, std::move(state), plan_.config.objective},
      schedule_{plan_.config.checkpoint, plan_.start.last_step},
      trainer_{plan_, std::string{trainer_job}, ledger_} {
  commit& files = ledger_.files();
  files.directories = {layout::checkpoints(plan_.id), layout::logs(plan_.id)};
  files.files = {{layout::trial_config(plan_.id), plan_.config_text}};
  for (const auto& [job, config] : plan_.config.scorers) {
    scorers_.emplace(job, scorer_track{.life = {plan_, job, ledger_}, .pace = {config, now}});
    if (config.decodes) files.directories.push_back(layout::decodes(plan_.id, job));
  }
  if (!this->state().started) ledger_.record(plan_.start);
  if (plan_.timeout_secs) timeout_at_ = now + from_seconds(*plan_.timeout_secs);
}

job_life* trial_control::find_job(const std::string& job) {
  if (job == trainer_job) return &trainer_;
  const auto scorer = scorers_.find(job);
  return scorer == scorers_.end() ? nullptr : &scorer->second.life;
}

// -- Workers ----------------------------------------------------------------------------------------------------------

void trial_control::on(const worker_awaited& awaited, instant now) {
  if (job_life* job = find_job(awaited.attempt.job)) job->on_awaited(awaited, now);
}

void trial_control::on(const worker_hired& hired, instant now) {
  job_life* job = find_job(hired.attempt.job);
  if (job == nullptr) return;
  const bool trains = job == &trainer_;
  const training_start start =
      trains ? start_at_or_before(checkpoint_to_repair().value_or(end_step())) : training_start{};
  const step_number from = trains ? start.checkpoint.value_or(0) : state().last_result(hired.attempt.job);
  if (!job->on_hired(hired, from, now)) return;
  if (trains) training_ = {.saved_step = from};
  ledger_.send(start_job{hired.attempt, plan_.run_directory, plan_.config_text, plan_.data, start,
                         plan_.config.recovery.hang_timeout_secs});
}

void trial_control::on(const worker_gone& gone, instant now) {
  job_life* job = find_job(gone.attempt.job);
  if (job == nullptr || !job->on_gone(gone, now) || job == &trainer_) return;
  scorer_track& scorer = scorers_.at(gone.attempt.job);
  if (std::exchange(scorer.lease, std::nullopt)) scorer.pace.on_loss(now);
}

void trial_control::on_report(const job_ready& /*ready*/, job_life& job, instant /*now*/) {
  job.on_ready();
  if (&job != &trainer_) job.set_status("ready");
}

void trial_control::on_report(const job_alive& alive, job_life& job, instant /*now*/) { job.on_step(alive.step); }

void trial_control::on_report(const rendezvous_entry& entry, job_life& /*job*/, instant /*now*/) {
  ledger_.send(entry);
}

void trial_control::on_report(const job_stopped& /*stopped*/, job_life& job, instant /*now*/) { job.on_stopped(); }

void trial_control::on_report(const job_failed& failure, job_life& job, instant now) {
  if (failure.kind == failure_kind::storage) abort(failure.text);
  if (failure.kind == failure_kind::damaged_checkpoint) on_damage(failure.step, failure.text);
  job.on_failed(failure, now);
}

// -- Training ---------------------------------------------------------------------------------------------------------

void trial_control::on_report(const training_progress& report, job_life& job, instant /*now*/) {
  job.on_step(report.progress.step);
  ledger_.record(report.progress, report.time);
}

void trial_control::on_report(const training_paused& paused, job_life& /*job*/, instant /*now*/) {
  training_.paused_at = paused.step;
}

void trial_control::on_report(const checkpoint_written& written, job_life& job, instant /*now*/) {
  if (written.serial <= training_.last_serial) return;
  training_.last_serial = written.serial;
  training_.saved_step = written.step;
  training_.resume_save_at.reset();
  const auto known = state().checkpoints.find(written.step);
  if (known == state().checkpoints.end()) job.on_progress();
  // A replay may stop at what was once the last step, and that must stay a scheduled checkpoint.
  const bool was_scheduled = known != state().checkpoints.end() && known->second.scheduled();
  const std::string name = layout::checkpoint(plan_.id, written.step);
  ledger_.files().moves.push_back({layout::staged(name, written.attempt), name});
  ledger_.record(events::checkpoint_saved{written.step, was_scheduled ? checkpoint_kind::scheduled : written.kind, name,
                                          written.stall_ms});
}

void trial_control::on_report(const loss_out_of_bounds& bad, job_life& job, instant now) {
  // A trainer that is being stopped will meet this step again, if it matters.
  if (!job.active() || bad.next_batch <= training_.last_bad_batch) return;
  training_.last_bad_batch = bad.next_batch;
  job.on_step(bad.step);

  std::optional<step_number> target;
  std::vector<step_number> abandoned;
  for (const auto& [step, record] : state().checkpoints) {
    if (!record.scheduled()) {
      abandoned.push_back(step);
    } else if (step < bad.step) {
      target = step;
      abandoned.clear();
    }
  }
  if (!target || std::ssize(state().rollbacks) >= plan_.config.recovery.max_trials) {
    // Having halted, the trainer runs only to repair a checkpoint. If that goes bad too, it never will be repaired.
    if (state().halt) job.on_failed({bad.attempt, failure_kind::bad_input, bad.step, bad.reason}, now);
    ledger_.record(events::halted{bad.step, halt_reason(bad)});
    job.dismiss(false, now);
    return;
  }
  ledger_.record(events::rolled_back{bad.step, *target, bad.next_batch, bad.reason});
  for (const step_number step : abandoned) remove_checkpoint(step);
  const training_start start = start_at_or_before(*target);
  if (!start.checkpoint) {
    job.dismiss(false, now);
    return;
  }
  training_.saved_step = *start.checkpoint;
  training_.paused_at = -1;
  ledger_.send(roll_back{bad.attempt, bad.next_batch, start});
}

std::string trial_control::halt_reason(const loss_out_of_bounds& bad) const {
  const std::vector<events::rolled_back>& rollbacks = state().rollbacks;
  std::string reason = fmt::format("at step {} {}, and recovery.max_trials = {} allows no {}rollback", bad.step,
                                   bad.reason, plan_.config.recovery.max_trials, rollbacks.empty() ? "" : "further ");
  if (!rollbacks.empty() && rollbacks.front().to_step == rollbacks.back().to_step)
    reason += fmt::format("; all rollbacks went to the checkpoint at step {}", rollbacks.back().to_step);
  return reason;
}

void trial_control::on_damage(step_number step, const std::string& reason) {
  if (!state().is_whole(step)) return;
  ledger_.record(events::checkpoint_damaged{step, reason});
  if (++times_damaged_[step] > most_repairs) abort(reason + "; it is damaged each time it is saved, so check the disk");
}

// -- Results ----------------------------------------------------------------------------------------------------------

void trial_control::on_report(const eval_started& started, job_life& /*job*/, instant /*now*/) {
  scorer_track& scorer = scorers_.at(started.attempt.job);
  if (scorer.lease != started.step || std::exchange(scorer.start_recorded, true)) return;
  ledger_.record(events::eval_started{started.attempt.job, started.step}, started.time);
}

void trial_control::on_report(const eval_done& done, job_life& job, instant now) {
  if (!accept_result(job, done.step, done.metrics, now)) return;
  ledger_.record(events::eval_done{done.attempt.job, done.step, done.metrics, done.examples}, done.time);
}

void trial_control::on_report(const decode_done& done, job_life& job, instant now) {
  if (!accept_result(job, done.step, done.metrics, now)) return;
  const std::string name = layout::decode(plan_.id, done.attempt.job, done.step);
  ledger_.files().moves.push_back({layout::staged(name, done.attempt), name});
  ledger_.record(events::decode_done{done.attempt.job, done.step, done.metrics, done.examples}, done.time);
}

bool trial_control::accept_result(job_life& job, step_number step, const metric_map& metrics, instant now) {
  std::optional<step_number>& lease = scorers_.at(job.attempt().job).lease;
  if (!job.active() || !lease || (step > 0 && step != *lease)) return false;
  if (const auto fault = fault_in(job.attempt().job, step, metrics, plan_.config.objective)) {
    job.on_failed({job.attempt(), failure_kind::task_error, *lease, *fault}, now);
    return false;
  }
  lease.reset();
  job.on_progress();
  return true;
}

void trial_control::on(const result_accepted& accepted, instant /*now*/) {
  asking_ = false;
  accepted_through_ = accepted.step;
}

void trial_control::on(const stop_trial& stop, instant now) {
  on(result_accepted{stop.step}, now);
  if (stop.step < plan_.start.last_step) stop_ = {stop.step, trial_outcome::early_stopped};
}

void trial_control::on(const rung_verdict& verdict, instant /*now*/) {
  asking_ = false;
  ledger_.record(events::rung_judged{verdict.result.step, verdict.result.value, verdict.promoted});
}

// -- Exports and the end ----------------------------------------------------------------------------------------------

void trial_control::on(const export_done& /*done*/, instant /*now*/) {
  if (const auto done = std::exchange(exporting_, std::nullopt))
    ledger_.record(events::exported{done->name, done->step, layout::export_folder(plan_.id, done->name)});
}

void trial_control::on(const export_failed& failure, instant /*now*/) {
  const auto failed = std::exchange(exporting_, std::nullopt);
  if (failed && failure.kind == failure_kind::damaged_checkpoint) {
    on_damage(failed->step, failure.text);
  } else {
    abort(failure.text);
  }
}

void trial_control::on(const interrupt& /*request*/, instant /*now*/) { interrupted_ = true; }

void trial_control::abort(const std::string& reason) {
  finished_ = true;
  ledger_.send(abort_run{reason});
}

}  // namespace troupe
