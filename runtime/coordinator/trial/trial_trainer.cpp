#include "runtime/coordinator/trial/trial_trainer.hpp"

#include "runtime/coordinator/policy/training_start.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/journal/inexact_replay.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// One checkpoint being written and one being trained towards. Without a limit, a trainer whose coordinator stands
/// still would fill the disk with temporary files.
constexpr std::int64_t most_unpublished = 2;

}  // namespace

training_start trial_trainer::start_from(step_number step) const {
  training_start start = start_at_or_before(state(), ledger_.rollbacks().rates(), step);
  start.careful_through = failed_at_;
  return start;
}

void trial_trainer::on_hired(const worker_hired& hired, bool scores_first, instant now) {
  const std::optional<step_number> repair = artifacts_.checkpoint_to_repair();
  training_start start = start_from(repair.value_or(ledger_.end_step()));
  start.trains_on = !repair && has_new_steps() && !scores_first;
  const step_number from = start.checkpoint ? start.checkpoint->step : 0;
  // With the last checkpoint damaged there is no new step to make either, though that one is not whole.
  const bool repairs = repair && (!has_new_steps() || state().checkpoints.contains(ledger_.end_step()));
  if (!life_.on_hired(hired, from, repairs, now)) return;
  attempt_ = {.repairs = repairs, .saved_step = from, .told_step = from, .told_at = now};
  life_.start(start);
}

void trial_trainer::on_beat(const replica_beat& beat, instant now) {
  life_.on_beat(beat, !attempt_.wanted.empty(), now);
  if (beat.rank == 0 && beat.attempt == life_.attempt()) tell_of_step(beat.step, now);
}

/// Slow steps may be many minutes from one log to the next, which would look like a stall.
void trial_trainer::tell_of_step(step_number step, instant now) {
  constexpr std::chrono::seconds longest_silence{10};
  const bool trains =
      life_.is(job_life::phase::working) && !attempt_.repairs && !attempt_.parked && !attempt_.finishing;
  if (!trains || step <= attempt_.told_step + 1 || now - attempt_.told_at < longest_silence) return;
  // That one is still under way.
  attempt_.told_step = step - 1;
  attempt_.told_at = now;
  ledger_.record(events::step_reached{step - 1});
}

void trial_trainer::on(const training_progress& report, instant now) {
  attempt_.told_step = report.progress.step;
  attempt_.told_at = now;
  life_.on_step(report.progress.step);
  if (attempt_.parked) return;
  compare_replay(report);
  // The journal has a repair's steps already, and those after them.
  if (!attempt_.repairs) ledger_.record(report.progress, report.time);
}

/// The worker compares every step, but only with those made on its own machine since the power last failed.
void trial_trainer::compare_replay(const training_progress& report) {
  if (report.replay_terms != state().replay_terms) ledger_.record(events::replay_terms{report.replay_terms});
  const events::progress& now = report.progress;
  const auto before = state().losses.find(now.step);
  if (report.replay_terms.empty() || before == state().losses.end() || before->second == now.loss) return;
  on_inexact(inexact_replay(report.attempt, {now.step, before->second, now.loss}, false));
}

void trial_trainer::on_inexact(const job_inexact& report) {
  if (report.finding.step > ledger_.end_step()) return;
  if (report.replay && !std::exchange(attempt_.replay_differed, true)) ledger_.record(*report.replay);
  ledger_.record_inexact(report.finding);
}

void trial_trainer::on(const last_step_moved& /*moved*/, instant /*now*/) {
  if (!state().last_step_has_moved) ledger_.record(events::last_step_moved{});
}

void trial_trainer::on(const kernel_missing& missing, instant /*now*/) {
  if (!state().relaxed) ledger_.record(events::kernels_relaxed{missing.step, missing.operation});
}

/// An objective that the user has chosen holds in every phase that has its evaler.
bool trial_trainer::begin_phase(const phase_reached& reached) {
  if (!std::exchange(attempt_.finishing, false)) return false;
  const std::optional<objective_config>& given = ledger_.config().objective;
  const bool is_users = given && given != ledger_.plan().declared.value().objective;
  events::phase_began fact{
      .step = ledger_.end_step(),
      .best = state().best(),
      .objective = is_users && std::ranges::count(reached.evalers, given->job) > 0 ? given : reached.objective,
      .last_step = reached.last_step};
  for (const auto& [job, metrics] : end_of_phase(state(), fact.step, fact.best).best_results)
    fact.results_at_best.push_back({job, fact.best.value().step, metrics});
  artifacts_.remove_exports_of_phase();
  ledger_.record(fact);
  return true;
}

void trial_trainer::on(const result_wanted& request, instant /*now*/) {
  if (request.serial <= attempt_.last_request[request.rank]) return;
  attempt_.last_request[request.rank] = request.serial;
  attempt_.wanted[request.rank] = request;
}

void trial_trainer::give_result() {
  std::erase_if(attempt_.wanted, [this](const auto& request) { return life_.active() && answer(request.second); });
}

std::optional<metric_map> trial_trainer::result_of(const job_id& scorer, step_number step) const {
  if (const auto& fork = ledger_.plan().fork; fork && step < fork->step)
    for (const events::eval_done& result : fork->results)
      if (result.job == scorer && result.step == step) return result.metrics;
  const auto record = state().jobs.find(scorer);
  if (record == state().jobs.end() || !record->second.results.contains(step)) return std::nullopt;
  return record->second.results.at(step);
}

/// Returns whether the result has come.
bool trial_trainer::answer(const result_wanted& request) {
  const auto& [attempt, serial, scorer, step, rank] = request;
  // After a stop the step is void, and any result will do to get the script through it.
  if (const auto result = result_of(scorer, std::min(step, ledger_.end_step()))) {
    ledger_.send(result_given{attempt, serial, *result, rank});
    return true;
  }
  // Only a trainer that stands at a checkpoint can give it, and this one has just left its last.
  if (state().moved_inline.contains(scorer) && state().owes(scorer, step)) {
    life_.on_failed({attempt, failure_kind::needs_restart, step + 1, "its evaler has moved into it"}, {});
    return false;
  }
  if (ledger_.plan().jobs.contains(scorer) && state().last_result(scorer) < step &&
      (!ledger_.plan().fork || step >= ledger_.plan().fork->step))
    return false;
  life_.on_failed(
      {attempt, failure_kind::misuse, step + 1,
       fmt::format("step.result asks for {} at step {}, and no such result will come\n  fix: run that job too", scorer,
                   step)},
      {});
  return false;
}

void trial_trainer::on(const training_finished& finished, instant /*now*/) {
  if (!state().script_finished) ledger_.record(events::script_finished{finished.output});
}

void trial_trainer::on_failed(job_failed failure, instant now) {
  if (attempt_.parked && !attempt_.finishing && failure.kind != failure_kind::crash &&
      failure.step > ledger_.end_step())
    failure.kind = failure_kind::needs_restart;  // That step is void.
  if (failure.kind == failure_kind::task_error && !life_.is(job_life::phase::draining)) failed_at_ = failure.step;
  life_.on_failed(failure, now);
}

void trial_trainer::keep_for_finishing(instant now) {
  const bool working = life_.is(job_life::phase::working);
  if (!artifacts_.settled()) {
    if (!working) life_.stop(save::no, now);
    if (!working || attempt_.parked || !verdict_.stopping_at()) return;
    attempt_.parked = true;
    ledger_.send(park_trainer{life_.attempt()});
    return;
  }
  life_.want(now);
  if (!working || attempt_.finishing) return;
  attempt_.finishing = true;
  finish_training order = end_of_phase(state(), ledger_.end_step(), state().best());
  order.attempt = life_.attempt();
  ledger_.send(order);
}

void trial_trainer::on(const training_ended& ended, instant /*now*/) {
  if (!attempt_.parked && !state().training_end && ended.step < ledger_.end_step() &&
      ended.step >= state().phase_start())
    ledger_.record(events::training_ended{ended.step});
}

void trial_trainer::on(const checkpoint_written& written, instant /*now*/) {
  if (attempt_.parked || written.serial <= attempt_.last_serial) return;
  const auto& [step, files] = written.checkpoint;
  attempt_.last_serial = written.serial;
  attempt_.saved_step = step;
  attempt_.resume_save_at.reset();
  if (written.kind == checkpoint_kind::scheduled && step > 0) ++attempt_.checkpoints;
  const auto known = state().checkpoints.find(step);
  if (known == state().checkpoints.end()) life_.on_progress();
  const bool was_scheduled = known != state().checkpoints.end() && known->second.scheduled();
  const checkpoint_ref replaced = known == state().checkpoints.end() ? checkpoint_ref{} : state().checkpoint(step);
  publish_files(written);
  // First, so that a torn journal cannot have the checkpoint without its being the last.
  if (written.last && step < ledger_.end_step() && step > state().phase_start())
    ledger_.record(events::training_ended{step, true});
  ledger_.record(events::checkpoint_saved{step, was_scheduled ? checkpoint_kind::scheduled : written.kind,
                                          layout::checkpoint(ledger_.plan().id, step), written.stall_ms, files});
  record_results(written);
  artifacts_.remove_unused_files(replaced);
}

void trial_trainer::record_results(const checkpoint_written& written) {
  const step_number step = written.checkpoint.step;
  for (const auto& [job, metrics] : written.results)
    if (step > state().last_result(job)) ledger_.record(events::eval_done{job, step, metrics});
}

/// In this order the step's own file is renamed last, so it never names a part that is not there.
void trial_trainer::publish_files(const checkpoint_written& written) {
  const step_number step = written.checkpoint.step;
  const std::set<std::string_view> used = state().files_in_use();
  const auto move = [&](const std::string& name, const staged_part& part) {
    ledger_.files().moves.push_back({layout::staged({written.attempt, step, written.serial, part.hash, part.rank}),
                                     layout::checkpoint_file(ledger_.plan().id, name), !used.contains(name)});
  };
  for (const staged_part& part : written.staged) {
    // It becomes a path, and may have come from a node.
    ensure(part.hash.find_first_not_of("0123456789abcdef") == std::string::npos, "a part is named by a hash");
    move(layout::part_name(part.hash), part);
  }
  move(layout::checkpoint_name(step), {});
}

void trial_trainer::on(const loss_out_of_bounds& bad, instant now) {
  // A trainer that is being stopped will meet this step again, if it matters.
  if (!life_.active() || attempt_.parked || bad.serial <= attempt_.last_bad_serial) return;
  attempt_.last_bad_serial = bad.serial;
  life_.on_step(bad.step);
  std::optional<examine_step> order =
      bad.to_examine ? examination_of(state(), ledger_.rollbacks().rates(), *bad.to_examine) : std::nullopt;
  if (!order) return go_back(bad, {}, now);
  order->attempt = bad.attempt;
  order->serial = bad.serial;
  order->ends_trainer = bad.needs_restart;
  if (bad.held_step > order->start.checkpoint.value().step && bad.held_step < order->step - 1)
    order->held_step = bad.held_step;
  attempt_.autopsy.emplace(bad, ledger_.config(), now);
  ledger_.send(*order);
}

std::optional<instant> trial_trainer::await_autopsy(instant now) {
  if (attempt_.parked || verdict_.stopping_at()) attempt_.autopsy.reset();
  if (!attempt_.autopsy) return std::nullopt;
  // Even if the autopsy has cost the trainer its life, the rollback goes on.
  if (life_.active() && !attempt_.autopsy->is_over(now)) return attempt_.autopsy->deadline();
  const pending_autopsy over = std::exchange(attempt_.autopsy, std::nullopt).value();
  go_back(over.bad(), over.findings(), now);
  return std::nullopt;
}

void trial_trainer::go_back(const loss_out_of_bounds& bad, std::vector<step_findings> autopsy, instant now) {
  std::optional<events::rolled_back> rollback =
      ledger_.plan().is_only_watched() ? std::nullopt : ledger_.rollbacks().after(bad);
  if (!rollback) return halt(bad, std::move(autopsy), now);
  rollback->autopsy = std::move(autopsy);
  life_.on_rolled_back();
  if (rollback->voids) {
    deep_.begin(*rollback);
    life_.stop(save::no, now);
    return;
  }
  const std::vector<checkpoint_ref> abandoned = artifacts_.void_after(rollback->to_step);
  ledger_.record(*rollback);
  for (const checkpoint_ref& checkpoint : abandoned) artifacts_.remove_checkpoint(checkpoint);
  const training_start start = start_from(rollback->to_step);
  attempt_.wanted.clear();
  if (!start.checkpoint || bad.needs_restart || !life_.active()) {
    life_.stop(save::no, now);
    return;
  }
  attempt_.told_step = attempt_.saved_step = start.checkpoint->step;
  attempt_.told_at = now;
  attempt_.paused_at = -1;
  ledger_.send(roll_back{bad.attempt, bad.serial, start});
}

void trial_trainer::halt(const loss_out_of_bounds& bad, std::vector<step_findings> autopsy, instant now) {
  // Having halted, the trainer runs only to repair a checkpoint. If that goes bad too, it never will be repaired.
  if (state().halt) life_.on_failed({bad.attempt, failure_kind::bad_input, bad.step, bad.reason}, now);
  std::string reason =
      ledger_.plan().is_only_watched()
          ? fmt::format("at step {} {}, and a script that is only watched cannot be rolled back", bad.step, bad.reason)
          : ledger_.rollbacks().halt_reason(bad, autopsy);
  ledger_.record(events::halted{bad.step, std::move(reason), std::nullopt, std::move(autopsy)});
  life_.stop(save::no, now);
}

bool trial_trainer::has_new_steps() const {
  const std::optional<objective_config>& objective = ledger_.config().objective;
  const bool judge_absent = objective && !ledger_.plan().jobs.contains(objective->job);
  const step_number goal =
      std::min(ledger_.end_step(), judge_absent ? verdict_.rung_to_wait_at().value_or(never) : never);
  return !state().halt && !state().is_whole(goal);
}

bool trial_trainer::has_work() const {
  return ledger_.plan().jobs.contains(trainer_job) && (has_new_steps() || artifacts_.checkpoint_to_repair());
}

std::optional<instant> trial_trainer::keep_training(instant now) {
  // A trainer only goes forward, so another has to make a checkpoint that is behind this one.
  const step_number needed = artifacts_.checkpoint_to_repair().value_or(has_new_steps() ? ledger_.end_step() : never);
  if (life_.active() && needed != never && (needed <= attempt_.saved_step || attempt_.parked)) {
    life_.stop(save::no, now);
  } else {
    life_.want(now);
  }
  const std::optional<double> every = ledger_.config().checkpoint.every_secs;
  if (!every || !life_.is(job_life::phase::working)) return std::nullopt;
  std::optional<instant>& due = attempt_.resume_save_at;
  if (due && now >= *due) ledger_.send(save_resume_checkpoint{life_.attempt()});
  // The floor keeps a trainer that is waiting, and so has nothing new to save, from being asked without pause.
  if (!due || now >= *due) due = now + from_seconds(due ? std::max(*every, 0.05) : *every);
  return due;
}

void trial_trainer::permit(const std::optional<trial_scorers::backlog_room>& room) {
  if (!life_.active()) return;
  const bool repairing = artifacts_.checkpoint_to_repair().has_value();
  const step_number rung = verdict_.rung_to_wait_at().value_or(never);
  // The backlog may be waiting for the very checkpoint that is to be repaired.
  const std::int64_t more =
      std::clamp<std::int64_t>(room ? room->checkpoints : most_unpublished, repairing ? 1 : 0, most_unpublished);
  const train_until& before = attempt_.permitted;
  const train_until permit{life_.attempt(), std::max(before.step, std::min(rung, ledger_.end_step())),
                           std::max(before.checkpoints, attempt_.checkpoints + more)};
  if (!attempt_.parked && (permit.step > before.step || permit.checkpoints > before.checkpoints)) ledger_.send(permit);
  attempt_.permitted = permit;
  if (life_.is(job_life::phase::working)) show_status(room);
}

bool trial_trainer::can_score() const {
  const train_until& limit = attempt_.permitted;
  return attempt_.parked || attempt_.checkpoints >= limit.checkpoints || attempt_.saved_step >= limit.step;
}

void trial_trainer::show_status(const std::optional<trial_scorers::backlog_room>& room) {
  const step_number rung = verdict_.rung_to_wait_at().value_or(never);
  const bool held = attempt_.paused_at >= attempt_.saved_step && attempt_.paused_at < ledger_.end_step();
  if (attempt_.finishing) {
    life_.set_status(job_state::finishing, "running the code after the loop");
  } else if (attempt_.autopsy) {
    life_.set_status(job_state::loading, fmt::format("looking into bad step {}", attempt_.autopsy->bad().step));
  } else if (!has_work()) {
    life_.set_status(job_state::ready, "trained");
  } else if (!attempt_.busy_with.empty()) {
    life_.set_status(job_state::loading, attempt_.busy_with);
  } else if (!attempt_.wanted.empty()) {
    life_.set_status(job_state::waiting_for_scorer,
                     fmt::format("waiting for the result of {}", attempt_.wanted.begin()->second.scorer));
  } else if (held && attempt_.paused_at >= rung) {
    life_.set_status(job_state::waiting_at_rung, fmt::format("waiting at the rung at step {}", rung));
  } else if (held && room && !room->job.trains() && attempt_.permitted.checkpoints == attempt_.checkpoints) {
    const scorer_config& config = ledger_.config().scorers.at(room->job);
    life_.set_status(job_state::waiting_for_scorer,
                     config.in_trainer || state().moved_inline.contains(room->job)
                         ? fmt::format("waiting for {}, which runs inline", room->job)
                         : fmt::format("waiting for {}, which has max_backlog = {} checkpoints to do", room->job,
                                       config.max_backlog));
  } else {
    life_.set_status(job_state::training, "training");
  }
}

std::optional<step_number> trial_trainer::checkpoint_in_use() const {
  return life_.is(job_life::phase::absent) ? std::nullopt : std::optional{attempt_.saved_step};
}

}  // namespace troupe
