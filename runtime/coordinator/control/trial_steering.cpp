#include "runtime/coordinator/control/trial_control.hpp"
#include "runtime/coordinator/policy/retention.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using phase = job_life::phase;

constexpr step_number never = std::numeric_limits<step_number>::max();

/// One checkpoint being written and one being trained towards. Without a limit, a trainer whose coordinator stands
/// still would fill the disk with temporary files.
constexpr std::int64_t most_unpublished = 2;

}  // namespace

decisions trial_control::decide(instant now) {
  if (finished_) return ledger_.take();
  watch_clocks(now);
  ask_for_verdict();
  carry_out_stop();
  // The trainer is hired first, and is told how far to go after the scorers have taken what they can.
  const bool more_to_come = steer_trainer(now);
  for (auto& [job, scorer] : scorers_) steer_scorer(job, scorer, more_to_come, now);
  if (trainer_.active()) permit_training(checkpoint_to_repair());
  steer_exports();
  remove_expired(true);
  wake_at(trainer_.deadline());
  for (const auto& [job, scorer] : scorers_) wake_at(scorer.life.deadline());
  finish_if_idle();
  return ledger_.take();
}

void trial_control::watch_clocks(instant now) {
  // After Ctrl-Z or a suspend, this is late itself, and heartbeats are waiting to be read.
  const duration tolerance = from_seconds(std::min(plan_.config.recovery.hang_timeout_secs / 8, 1.0));
  const bool overslept = deadline_ && now - *deadline_ > tolerance;
  const auto watch = [&](job_life& job) {
    if (overslept) job.excuse_silence(now);
    job.check_deadline(now);
  };
  watch(trainer_);
  for (auto& [job, scorer] : scorers_) watch(scorer.life);
  timed_out_ = timeout_at_ && now >= *timeout_at_;
  deadline_ = timed_out_ ? std::nullopt : timeout_at_;
}

// -- Verdicts ---------------------------------------------------------------------------------------------------------

// The objective's job gets no new checkpoint while a verdict is pending, so only its newest result can be unjudged.
bool trial_control::verdict_pending() const {
  if (stop_ || state().stop || state().results.empty()) return false;
  const step_number step = state().results.back().step;
  return (plan_.config.early_stop && accepted_through_ < step) || closed_rung() == step;
}

void trial_control::ask_for_verdict() {
  if (asking_ || winding_down() || !verdict_pending()) return;
  const score result = state().results.back();
  if (plan_.config.early_stop && accepted_through_ < result.step) {
    ledger_.send(judge_result{result});
    asking_ = true;
  } else if (state().rungs.contains(result.step)) {
    stop_ = {result.step, trial_outcome::pruned};
  } else {
    ledger_.send(judge_rung{plan_.id, result});
    asking_ = true;
  }
}

std::optional<step_number> trial_control::closed_rung() const {
  for (const step_number rung : plan_.rungs)
    if (!state().rungs.contains(rung) || !state().rungs.at(rung).promoted) return rung;
  return std::nullopt;
}

step_number trial_control::judged_through() const {
  if (!plan_.config.objective) return never;
  if (stop_) return stop_->after_step;
  if (verdict_pending()) return state().results.back().step - 1;
  const std::vector<step_number> owed = state().owed(plan_.config.objective->job);
  return owed.empty() ? never : owed.front() - 1;
}

void trial_control::carry_out_stop() {
  if (!stop_ || !trainer_.is(phase::absent)) return;
  const step_number last = stop_->after_step;
  if (std::ranges::any_of(scorers_, [&](const auto& scorer) { return scorer.second.lease > last; })) return;

  std::vector<step_number> voided;
  for (const auto& [step, record] : state().checkpoints) {
    if (step <= last) continue;
    voided.push_back(step);
    for (const auto& [job, metrics] : record.results)
      if (plan_.config.scorers.at(job).decodes) ledger_.files().removals.push_back(layout::decode(plan_.id, job, step));
  }
  ledger_.record(*stop_);
  stop_.reset();
  for (const step_number step : voided) remove_checkpoint(step);
  trainer_.forgive();
  for (auto& [job, scorer] : scorers_) scorer.life.forgive();
}

// -- The trainer ------------------------------------------------------------------------------------------------------

training_start trial_control::start_at_or_before(step_number step) const {
  return {state().newest_whole(step), state().jumps()};
}

/// A damaged checkpoint that something needs is trained again from the one before it.
std::optional<step_number> trial_control::checkpoint_to_repair() const {
  if (std::ranges::none_of(state().checkpoints, [](const auto& saved) { return saved.second.damaged; })) return {};
  for (const step_number step : needed_checkpoints())
    if (state().checkpoints.contains(step) && !state().is_whole(step) && state().newest_whole(step)) return step;
  return std::nullopt;
}

/// Returns whether more checkpoints are to be expected.
bool trial_control::steer_trainer(instant now) {
  const std::optional<step_number> repair = checkpoint_to_repair();
  const bool judge_absent = plan_.config.objective && !plan_.jobs.contains(plan_.config.objective->job);
  const step_number goal = std::min(end_step(), judge_absent ? closed_rung().value_or(never) : never);
  const bool has_work = repair || (!state().halt && !state().is_whole(goal));
  const bool wanted =
      has_work && plan_.jobs.contains(std::string{trainer_job}) && !winding_down() && !stop_ && !failure();
  if (!wanted || (trainer_.active() && repair && *repair <= training_.saved_step)) {
    trainer_.dismiss(interrupted_, now);
  } else {
    trainer_.want(now);
  }

  if (const auto every = plan_.config.checkpoint.every_secs; every && trainer_.is(phase::working)) {
    std::optional<instant>& due = training_.resume_save_at;
    if (due && now >= *due) ledger_.send(save_resume_checkpoint{trainer_.attempt()});
    // The floor keeps a trainer that is waiting, and so has nothing new to save, from being asked without pause.
    if (!due || now >= *due) due = now + from_seconds(due ? std::max(*every, 0.05) : *every);
    wake_at(due);
  }
  return wanted;
}

void trial_control::permit_training(std::optional<step_number> repair) {
  step_number limit = never;
  std::string waiting_for;
  const auto hold_at = [&](step_number step, auto reason) {
    if (step >= std::min(limit, end_step())) return;
    limit = step;
    waiting_for = reason();
  };
  if (const auto rung = closed_rung())
    hold_at(*rung, [&] { return fmt::format("waiting at the rung at step {}", *rung); });
  for (const auto& [job, scorer] : scorers_) {
    const scorer_config& config = plan_.config.scorers.at(job);
    if (config.skips() || !plan_.jobs.contains(job)) continue;
    const std::int64_t backlog = std::ssize(state().owed(job)) - (scorer.lease ? 1 : 0);
    hold_at(schedule_.after(training_.saved_step, config.max_backlog - backlog), [&, &name = job] {
      return fmt::format("waiting for {}, which has max_backlog = {} checkpoints to do", name, config.max_backlog);
    });
  }
  limit = std::max(limit, repair.value_or(0));
  const step_number permit = std::min({limit, end_step(), schedule_.after(training_.saved_step, most_unpublished)});
  if (permit > training_.permitted) ledger_.send(train_until{trainer_.attempt(), training_.permitted = permit});
  if (trainer_.is(phase::working)) trainer_.set_status(training_.paused_at >= limit ? waiting_for : "training");
}

// -- Evalers and decoders ---------------------------------------------------------------------------------------------

void trial_control::steer_scorer(const std::string& job, scorer_track& scorer, bool more_to_come, instant now) {
  if (!plan_.jobs.contains(job) || winding_down() || (stop_ && scorer.lease > stop_->after_step)) {
    scorer.life.dismiss(false, now);
    return;
  }
  if (stop_) {
    // No restart comes until the stop is carried out, and a time that stayed overdue would pass for a suspension.
    if (scorer.life.is(phase::absent)) scorer.life.dismiss(false, now);
    return;
  }

  std::vector<step_number> owed = state().owed(job);
  const step_number newest = owed.empty() ? 0 : owed.back();
  std::erase_if(owed, [&](step_number step) {
    const bool superseded = plan_.config.scorers.at(job).skips() && step != newest;
    const bool beyond_repair = !state().newest_whole(step) && state().newest_whole();
    if (step == scorer.lease || !(superseded || beyond_repair)) return false;
    ledger_.record(events::checkpoint_skipped{job, step});
    return true;
  });

  const bool has_work = !owed.empty() && state().is_whole(owed.front());
  if (!has_work && !more_to_come) {
    scorer.life.dismiss(false, now);
    return;
  }
  scorer.life.want(now);
  const bool is_judge = plan_.config.objective && plan_.config.objective->job == job;
  if (!has_work || scorer.lease || !scorer.life.is(phase::working) || (is_judge && verdict_pending())) return;
  // Nothing is gained by waiting when no newer checkpoint can come.
  if (more_to_come && closed_rung() != newest && now < scorer.pace.not_before()) {
    wake_at(scorer.pace.not_before());
    return;
  }
  scorer.lease = owed.front();
  scorer.start_recorded = false;
  scorer.pace.on_start(now);
  scorer.life.on_step(owed.front());
  ledger_.send(checkpoint_saved{scorer.life.attempt(), owed.front()});
}

// -- Files ------------------------------------------------------------------------------------------------------------

export_needs trial_control::exports() const {
  return exports_needed(state(), plan_.config, judged_through(),
                        is_complete() ? std::optional{end_step()} : std::nullopt);
}

void trial_control::steer_exports() {
  if (exporting_ || interrupted_) return;
  const export_needs needs = exports();
  const auto ready = [this](const wanted_export& wanted) { return state().is_whole(wanted.step); };
  if (needs.missing.empty()) {
    for (const std::string& name : needs.surplus) remove_export(name);
  } else if (const auto next = std::ranges::find_if(needs.missing, ready); next != needs.missing.end()) {
    exporting_ = *next;
    ledger_.send(export_checkpoint{
        plan_.id, next->name, next->step, {to_text(plan_.config.resolved.at("task"))}, plan_.code_files});
  }
}

std::set<step_number> trial_control::needed_checkpoints() const {
  std::set<step_number> needed;
  for (const auto& [job, scorer] : scorers_) {
    // Jobs that this invocation leaves out count too, and a leased checkpoint is owed until its result is in.
    const std::vector<step_number> owed = state().owed(job);
    needed.insert(owed.begin(), owed.end());
  }
  for (const wanted_export& wanted : exports().missing) needed.insert(wanted.step);
  if (exporting_) needed.insert(exporting_->step);
  return needed;
}

void trial_control::remove_expired(bool may_continue) {
  retention_rule rule{plan_.config.checkpoint.keep, judged_through(), needed_checkpoints(), may_continue};
  // A trainer may be loading the first. A continued run judges the second again, and may stop at it.
  if (!trainer_.is(phase::absent)) rule.needed.insert(training_.saved_step);
  if (may_continue && !state().results.empty()) rule.needed.insert(state().results.back().step);
  for (const step_number step : expired_checkpoints(state(), rule)) remove_checkpoint(step);
}

void trial_control::remove_checkpoint(step_number step) {
  ledger_.record(events::checkpoint_removed{step});
  ledger_.files().removals.push_back(layout::checkpoint(plan_.id, step));
}

void trial_control::remove_export(const std::string& name) {
  ledger_.record(events::export_removed{name});
  ledger_.files().removals.push_back(layout::export_folder(plan_.id, name));
}

// -- The end ----------------------------------------------------------------------------------------------------------

bool trial_control::is_complete() const {
  const auto owes_nothing = [this](const auto& scorer) { return state().owed(scorer.first).empty(); };
  return state().is_whole(end_step()) && !stop_ && !verdict_pending() && std::ranges::all_of(scorers_, owes_nothing);
}

std::optional<std::string> trial_control::failure() const {
  if (timed_out_)
    return fmt::format("it ran for longer than sweep.trial_timeout_secs = {}", plan_.timeout_secs.value_or(0));
  if (!state().checkpoints.empty() && !state().newest_whole())
    return fmt::format("every checkpoint in {} is damaged; restore one, or start again in another --dir",
                       (plan_.run_directory / layout::checkpoints(plan_.id)).string());
  if (trainer_.gave_up()) return trainer_.gave_up();
  for (const auto& [job, scorer] : scorers_)
    if (scorer.life.gave_up()) return scorer.life.gave_up();
  return std::nullopt;
}

/// None if the jobs that could settle it are not part of this invocation.
std::optional<events::trial_ended> trial_control::outcome() const {
  const std::optional<score> best = state().exports.contains(layout::best_export) ? state().best() : std::nullopt;
  if (is_complete())
    return events::trial_ended{state().stop ? state().stop->outcome : trial_outcome::completed, end_step(), best, ""};
  if (const auto reason = failure())
    return events::trial_ended{trial_outcome::failed, state().newest_whole().value_or(0), best, *reason};
  if (const auto& halt = state().halt; halt && judged_through() == never)
    return events::trial_ended{trial_outcome::diverged, halt->step, best, halt->reason};
  return std::nullopt;
}

void trial_control::finish_if_idle() {
  // An absent job has a deadline only while it waits to be restarted.
  const auto gone = [](const job_life& job) { return job.is(phase::absent) && !job.deadline(); };
  const auto scorer_gone = [&](const auto& scorer) { return gone(scorer.second.life); };
  if (exporting_ || asking_ || !gone(trainer_) || !std::ranges::all_of(scorers_, scorer_gone)) return;

  const std::optional<events::trial_ended> ended = interrupted_ ? std::nullopt : outcome();
  if (ended) {
    // An earlier end's `final` is out of date, but with the checkpoints lost it may be the only copy of those weights.
    const auto final = state().exports.find(layout::final_export);
    if (!is_complete() && final != state().exports.end() && state().newest_whole() >= final->second)
      remove_export(layout::final_export);
    remove_expired(ended->outcome == trial_outcome::failed);
    ledger_.record(*ended);
  }
  finished_ = true;
  deadline_.reset();
  ledger_.send(trial_finished{plan_.id, ended});
}

}  // namespace troupe
