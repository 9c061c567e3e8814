#include "runtime/coordinator/trial/job_life.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr double stop_grace_secs = 2;  // A job with nothing to save is not worth a longer wait.

}  // namespace

job_life::job_life(const job_id& job, trial_ledger& ledger)
    : plan_{ledger.plan()}, ledger_{ledger}, attempt_{plan_.id, job, 0}, budget_{plan_.config.recovery.max_restarts} {
  if (const auto record = ledger.state().jobs.find(job); record != ledger.state().jobs.end())
    attempt_.number = record->second.attempts;
}

bool job_life::hears(const attempt_id& sender, instant now) {
  if (sender != attempt_ || !(active() || is(phase::stopping))) return false;
  if (active() || saving_) last_heard_ = now;
  return true;
}

bool job_life::awaits_replicas(const attempt_id& sender) const {
  return sender == attempt_ && crew_.has_started() && (is(phase::orphaned) || is(phase::draining));
}

void job_life::want(instant now) {
  if (!is(phase::absent) || gave_up_ || (restart_at_ && now < *restart_at_)) return;
  ++attempt_.number;
  phase_ = phase::hiring;
  last_heard_ = now;
  restart_at_.reset();
  status_.clear();
  awaiting_node_ = false;
  unspawned_.clear();
  stacks_.clear();
  silent_secs_ = 0;
  crew_ = {};
  ledger_.send(plan_.hiring(attempt_));
}

int job_life::slots() const { return attempt_.job.trains() ? static_cast<int>(plan_.config.train.replicas) : 0; }

void job_life::on_awaited(const worker_awaited& awaited, instant now) {
  if (awaited.attempt != attempt_ || !is(phase::hiring)) return;
  awaiting_node_ = awaited.reason.has_value();
  last_heard_ = now;
  if (awaited.reason) set_status(job_state::waiting_for_node, *awaited.reason);
}

void job_life::stop(save first, instant now) {
  restart_at_.reset();
  if (is(phase::hiring)) hand_back_worker();
  if (is(phase::orphaned)) kill_worker();
  if (!active()) return;
  saving_ = first == save::yes && is(phase::working) && !plan_.is_only_watched();
  phase_ = phase::stopping;
  last_heard_ = now;
  ledger_.send(stop_job{attempt_, saving_});
}

bool job_life::on_hired(const worker_hired& hired, step_number from_step, bool repairs, instant now) {
  if (hired.attempt != attempt_ || !is(phase::hiring)) return false;
  const events::job_started started{attempt_.job, attempt_.number,  hired.pid, hired.node,
                                    from_step,    hired.place.rank, repairs,   hired.pid};
  if (plan_.config.engine() == engine_kind::script) {
    unspawned_[hired.place.rank] = started;
    if (slots() > 1) crew_.add({hired.node, hired.place.slot, hired.place.more_slots});
  } else {
    ledger_.record(started);
  }
  is_apart_ = hired.place.is_apart;
  if (hired.place.rank + 1 < slots()) return false;
  phase_ = phase::loading;
  last_heard_ = now;
  step_ = from_step;
  crew_.start(now);
  if (unspawned_.empty()) set_status(job_state::loading, "loading data");
  return true;
}

void job_life::start(training_start from) {
  ledger_.send(start_job{attempt_,
                         plan_.run_directory,
                         plan_.config_text,
                         plan_.data,
                         std::move(from),
                         plan_.config.recovery.hang_timeout_secs,
                         {},
                         plan_.script,
                         crew_.seats()});
}

bool job_life::on_gone(const worker_gone& gone, instant now) {
  if (gone.attempt != attempt_ || is(phase::absent)) return false;
  if (is(phase::stopping)) {
    if (saving_) record_loss(gone.reason, job_fate::stopped, "not restarted");
  } else if (!is(phase::leaving) && !is(phase::draining)) {
    lose(gone.reason,
         gone.with_its_node ? restart_budget::verdict{.delay = duration::zero()} : budget_.on_failure(std::nullopt),
         now);
  }
  phase_ = phase::absent;
  ledger_.files().leftovers.push_back(attempt_);
  return true;
}

void job_life::on_spawned(const job_spawned& spawned) {
  auto started = unspawned_.extract(spawned.rank);
  if (!started) return;
  started.mapped().pid = spawned.pid;
  if (spawned.held_step) {
    started.mapped().step = step_ = *spawned.held_step;
    budget_.on_resumed(step_);
  }
  ledger_.record(started.mapped());
  if (spawned.rank == 0) set_status(job_state::loading, "running the script up to its loop");
}

void job_life::on_beat(const replica_beat& beat, bool excused, instant now) {
  if (beat.attempt != attempt_ || !crew_.has_started() || !(active() || (is(phase::stopping) && saving_))) return;
  if (beat.rank == 0) step_ = beat.step;
  last_heard_ = std::max(last_heard_, crew_.on(beat, excused, now).value_or(last_heard_));
}

void job_life::on_stopped(int rank, instant now) {
  crew_.let_go(rank);
  if (crew_.is_free()) return hand_back_worker();
  if (!is(phase::draining)) {
    phase_ = phase::draining;
    last_heard_ = now;
    if (!crew_.leader_has_let_go()) ledger_.send(stop_job{attempt_});
  }
  if (crew_.followers_are_to_stop()) ledger_.send(stop_job{.attempt = attempt_, .for_followers = true});
}

void job_life::on_stacks(const job_stacks& news) {
  if (news.attempt != attempt_) return;
  for (process_stack& stack : stacks_[news.rank] = news.stacks) stack.rank = news.rank;
}

void job_life::on_ready() {
  if (is(phase::loading)) phase_ = phase::working;
}

void job_life::on_failed(const job_failed& failure, instant now) {
  const bool counts = active() || is(phase::orphaned);
  if (counts && failure.kind == failure_kind::lost_peer) return on_lost_peer(failure, now);
  if (!is(phase::draining)) step_ = failure.step;
  if (counts && failure.kind == failure_kind::task_error) {
    lose(failure.text, budget_.on_failure(failure.step), now);
  } else if (counts && failure.kind == failure_kind::needs_restart) {
    // It is no loss to tell of, but it must not go on for ever.
    if (const restart_budget::verdict verdict = budget_.on_failure(std::nullopt); !verdict.delay)
      lose(failure.text, verdict, now);
  } else if (counts && failure.kind == failure_kind::crash) {
    lose(failure.text, budget_.on_failure(std::nullopt), now);
  } else if (counts && (failure.kind == failure_kind::bad_input || failure.kind == failure_kind::misuse)) {
    lose(failure.text, {.why_not = "another attempt would fail too"}, now);
    misused_ = failure.kind == failure_kind::misuse;
  } else if (is(phase::stopping) && saving_ && failure.kind != failure_kind::needs_restart) {
    record_loss(failure.text, job_fate::stopped, "not restarted");
  }
  // A task that runs in its worker may have left that process in any state.
  failure.worker_is_sound ? on_stopped(failure.rank, now) : kill_worker();
}

/// The peer's own end is the better explanation, and tells whether a node was lost. If it is not on its way, the
/// watchdog steps in.
void job_life::on_lost_peer(const job_failed& failure, instant now) {
  if (failure.worker_is_sound) crew_.let_go(failure.rank);
  if (is(phase::orphaned)) return;
  phase_ = phase::orphaned;
  step_ = failure.step;
  last_heard_ = now;
  lost_peer_ = failure.text;
}

void job_life::set_status(job_state state, const std::string& text) {
  if (status_ == text) return;
  status_ = text;
  ledger_.record(events::job_status{attempt_.job, text, state});
}

void job_life::forgive() {
  gave_up_.reset();
  misused_ = false;
  budget_ = restart_budget{plan_.config.recovery.max_restarts};
}

void job_life::check_deadline(instant now) {
  const std::optional<instant> limit = deadline();
  if (is(phase::absent) || !limit || now < *limit) return;
  if (is(phase::draining)) return kill_worker();
  const std::string reason = is(phase::orphaned) ? lost_peer_ : why_hung(*limit);
  silent_secs_ = to_seconds(*limit - last_heard_);
  if (!is(phase::stopping)) {
    lose(reason, budget_.on_failure(std::nullopt), now);
  } else if (saving_) {
    record_loss(reason, job_fate::killed_unsaved, "killed without its last save");
  }
  kill_worker();
}

std::string job_life::why_hung(instant limit) const {
  const duration silence = limit - last_heard_;
  return "it hung: no progress for " + time_span(to_seconds(silence)) + crew_.who_is_behind(limit - (silence / 2));
}

std::optional<instant> job_life::deadline() const {
  const double hang_secs = plan_.config.recovery.hang_timeout_secs;
  switch (phase_) {
  case phase::absent:
    return restart_at_;
  case phase::orphaned:
    return last_heard_ + from_seconds(std::min(hang_secs, longest_node_timeout_secs + stop_grace_secs));
  case phase::hiring:
    if (awaiting_node_) return std::nullopt;
    return last_heard_ + from_seconds(start_timeout_secs(hang_secs));
  case phase::stopping:
    return last_heard_ + from_seconds(saving_ ? hang_secs : std::min(hang_secs, stop_grace_secs));
  case phase::draining:
    return last_heard_ + from_seconds(std::min(hang_secs, stop_grace_secs));
  case phase::leaving:
    return std::nullopt;
  default:
    return last_heard_ + from_seconds(hang_secs);
  }
}

void job_life::lose(const std::string& reason, const restart_budget::verdict& verdict, instant now) {
  std::string action = "restarting it";
  if (!verdict.delay) {
    action = "not restarted, because " + verdict.why_not;
    gave_up_ = fmt::format("{} failed at step {} and was {}: {}", attempt_.job, step_, action, reason);
  } else {
    restart_at_ = now + *verdict.delay;
    if (*verdict.delay > duration::zero()) action += " in " + time_span(to_seconds(*verdict.delay));
  }
  record_loss(reason, verdict.delay ? job_fate::restarted : job_fate::given_up, action);
}

void job_life::record_loss(const std::string& reason, job_fate fate, const std::string& action) {
  events::job_lost loss{attempt_.job, attempt_.number, reason, step_, action, fate, std::nullopt, {}, silent_secs_};
  for (auto& [rank, stacks] : std::exchange(stacks_, {}))
    for (process_stack& stack : stacks) {
      // Hundreds of ranks mostly stand alike, and the journal needs only one's frames.
      if (stack.own && std::ranges::count(loss.stacks, stack.own, &process_stack::own) > 0) stack.frames.resize(1);
      loss.stacks.push_back(std::move(stack));
    }
  ledger_.record(std::move(loss));
}

void job_life::hand_back_worker() {
  phase_ = phase::leaving;
  ledger_.send(release_worker{.attempt = attempt_});
}

void job_life::kill_worker() {
  phase_ = phase::leaving;
  ledger_.send(release_worker{.attempt = attempt_, .kill = true});
}

}  // namespace troupe
