#include "runtime/coordinator/trial/trial_scorers.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// What is wrong with a result, if anything.
std::optional<std::string> fault_in(const job_id& job, step_number step, const metric_map& metrics,
                                    const std::optional<objective_config>& objective) {
  if (metrics.empty()) return "its result is empty";
  const std::string reported = "; it reported " + joined(keys_of(metrics));
  if (step <= 0) return "its result has no step" + reported;
  if (objective && objective->job == job && !metrics.contains(objective->metric))
    return "its result lacks the objective " + quoted_value(objective->metric) + reported;
  return std::nullopt;
}

}  // namespace

trial_scorers::trial_scorers(trial_ledger& ledger, const trial_verdict& verdict, job_life& trainer, instant now)
    : ledger_{ledger}, verdict_{verdict}, trainer_{trainer} {
  for (const auto& [job, config] : ledger_.config().scorers)
    scorers_.emplace(job, scorer{.life = {job, ledger_}, .pace = {config, now}});
}

job_life* trial_scorers::life(const job_id& job) {
  const auto found = scorers_.find(job);
  if (found == scorers_.end()) return nullptr;
  return in_trainer(job) ? &trainer_ : &found->second.life;
}

std::vector<job_life*> trial_scorers::lives() {
  std::vector<job_life*> all;
  all.reserve(scorers_.size() + 1);
  for (auto& [job, own] : scorers_) all.push_back(&own.life);
  return all;
}

void trial_scorers::on(const worker_hired& hired, instant now) {
  job_life& job = scorers_.at(hired.attempt.job).life;
  if (job.on_hired(hired, state().last_result(hired.attempt.job), false, now)) job.start({});
}

void trial_scorers::on(const worker_gone& gone, instant now) {
  scorer& own = scorers_.at(gone.attempt.job);
  if (!own.life.on_gone(gone, now) || !own.lease) return;
  own.lease.reset();
  own.pace.on_loss(now);
}

void trial_scorers::on_trainer_gone(const attempt_id& trainer) {
  for (auto& [job, own] : scorers_) {
    if (!in_trainer(job)) continue;
    own.lease.reset();
    ledger_.files().leftovers.push_back({trainer.trial, job, trainer.number});
  }
}

void trial_scorers::on(const eval_started& started, instant /*now*/) {
  scorer& own = scorers_.at(started.attempt.job);
  if (own.lease != started.step || own.start_recorded) return;
  own.start_recorded = true;
  ledger_.record(events::eval_started{started.attempt.job, started.step}, started.time);
}

void trial_scorers::on(const eval_done& done, instant now) {
  if (!accept_result(done.attempt.job, done.step, done.metrics, now)) return;
  ledger_.record(events::eval_done{done.attempt.job, done.step, done.metrics, done.examples}, done.time);
}

void trial_scorers::on(const decode_done& done, instant now) {
  if (!accept_result(done.attempt.job, done.step, done.metrics, now)) return;
  const std::string name = layout::decode(ledger_.plan().id, done.attempt.job, done.step);
  ledger_.files().moves.push_back({layout::staged(name, done.attempt), name});
  ledger_.record(events::decode_done{done.attempt.job, done.step, done.metrics, done.examples}, done.time);
}

bool trial_scorers::accept_result(const job_id& job, step_number step, const metric_map& metrics, instant now) {
  scorer& own = scorers_.at(job);
  job_life& runner = *life(job);
  if (!runner.active() || !own.lease || (step > 0 && step != *own.lease)) return false;
  if (const auto fault = fault_in(job, step, metrics, ledger_.config().objective)) {
    job_failed failure{runner.attempt(), failure_kind::task_error, *own.lease, *fault};
    if (ledger_.config().engine() == engine_kind::script) {
      failure.kind = failure_kind::misuse;
      failure.text += fmt::format(
          "\n  fix: return that metric, or say what \"best\" means with --set objective.metric={}/NAME", job);
    }
    runner.on_failed(failure, now);
    return false;
  }
  own.lease.reset();
  runner.on_progress();
  return true;
}

bool trial_scorers::make_room_for(const job_id& job) {
  if (!ledger_.plan().jobs.contains(trainer_job)) return false;
  bool any = false;
  for (auto& [name, own] : scorers_) {
    const bool shares = ledger_.config().scorers.at(name).place.device != "cpu" && !own.life.is_apart();
    if (in_trainer(name) || !ledger_.plan().jobs.contains(name) || !(name == job || (job.trains() && shares))) continue;
    own.moves_for = own.moves_for.value_or(job);
    any = true;
  }
  return any;
}

bool trial_scorers::move_inline(instant now) {
  bool any_left = false;
  for (auto& [job, own] : scorers_) {
    if (!own.moves_for) continue;
    own.life.stop(save::no, now);
    if (!own.life.gone()) {
      any_left = true;
      continue;
    }
    own.life.forgive();
    ledger_.record(events::moved_inline{job, std::exchange(own.moves_for, std::nullopt).value()});
  }
  return any_left;
}

std::optional<instant> trial_scorers::steer(trainer_outlook trainer, instant now) {
  std::optional<instant> next;
  for (auto& [job, own] : scorers_) next = earlier(next, steer(job, own, trainer, now));
  return next;
}

void trial_scorers::stop_all(instant now) {
  for (auto& [job, own] : scorers_) own.life.stop(save::no, now);
}

void trial_scorers::clear(step_number step, instant now) {
  for (auto& [job, own] : scorers_)
    if (!own.lease || *own.lease > step) own.life.stop(save::no, now);
}

bool trial_scorers::are_clear_of(step_number step) const {
  return std::ranges::all_of(scorers_, [&](const auto& each) {
    return each.second.lease ? *each.second.lease <= step : each.second.life.is(job_life::phase::absent);
  });
}

std::vector<step_number> trial_scorers::owed_after_skipping(const job_id& job, const scorer& own) {
  const std::vector<step_number> owed = state().owed(job);
  std::vector<step_number> kept;
  for (const step_number step : owed) {
    const bool superseded = ledger_.config().scorers.at(job).skips() && step != owed.back();
    const bool beyond_repair = !state().newest_whole(step) && state().newest_whole();
    if (step != own.lease && (superseded || beyond_repair)) {
      ledger_.record(events::checkpoint_skipped{job, step});
    } else {
      kept.push_back(step);
    }
  }
  return kept;
}

std::optional<instant> trial_scorers::steer(const job_id& job, scorer& own, trainer_outlook trainer, instant now) {
  if (const auto last = verdict_.stopping_at()) {
    // No restart comes until the stop is carried out, and a time that stayed overdue would pass for a suspension.
    if (own.lease > last || own.life.is(job_life::phase::absent)) own.life.stop(save::no, now);
    return std::nullopt;
  }
  if (!ledger_.plan().jobs.contains(job) || own.moves_for) return std::nullopt;
  const std::vector<step_number> owed = owed_after_skipping(job, own);
  const bool has_work = !owed.empty() && state().is_whole(owed.front());
  if (!has_work && (!trainer.more_to_come || !state().phases.empty())) {
    own.life.stop(save::no, now);
    return std::nullopt;
  }
  job_life& runner = *life(job);
  if (!in_trainer(job)) runner.want(now);
  const std::optional<objective_config>& objective = ledger_.config().objective;
  const bool awaits_verdict = objective && objective->job == job && verdict_.pending();
  if (!has_work || own.lease || !runner.is(job_life::phase::working) || awaits_verdict) return std::nullopt;
  if (in_trainer(job) && !trainer.can_score) return std::nullopt;
  // Nothing is gained by waiting when no newer checkpoint can come.
  if (trainer.more_to_come && verdict_.closed_rung() != owed.back() && now < own.pace.not_before() && !in_trainer(job))
    return own.pace.not_before();
  own.lease = owed.front();
  own.start_recorded = false;
  own.pace.on_start(now);
  runner.on_step(owed.front());
  ledger_.send(checkpoint_saved{runner.attempt(), state().checkpoint(owed.front()), job});
  return std::nullopt;
}

bool trial_scorers::need_trainer() const {
  return std::ranges::any_of(scorers_, [&](const auto& each) {
    const job_id& job = each.first;
    return in_trainer(job) && ledger_.plan().jobs.contains(job) && !state().owed(job).empty();
  });
}

bool trial_scorers::leased_after(step_number step) const {
  return std::ranges::any_of(scorers_, [&](const auto& each) { return each.second.lease > step; });
}

std::optional<trial_scorers::backlog_room> trial_scorers::least_room() const {
  if (verdict_.judges_each_checkpoint()) return backlog_room{trainer_job, verdict_.pending() ? 0 : 1};
  if (!state().phases.empty()) return std::nullopt;
  std::optional<backlog_room> least;
  for (const auto& [job, own] : scorers_) {
    const scorer_config& config = ledger_.config().scorers.at(job);
    if ((config.skips() && !in_trainer(job)) || !ledger_.plan().jobs.contains(job)) continue;
    const std::int64_t owed = std::ssize(state().owed(job));
    // The trainer has to stand at a checkpoint while a job runs inside it.
    const std::int64_t room = in_trainer(job) ? 1 - owed : config.max_backlog - owed + (own.lease ? 1 : 0);
    if (!least || room < least->checkpoints) least = {job, room};
  }
  return least;
}

}  // namespace troupe
