#include "runtime/coordinator/trial/trial_verdict.hpp"

namespace troupe {

void trial_verdict::on(const result_accepted& accepted) {
  asking_ = false;
  accepted_through_ = accepted.step;
}

void trial_verdict::on(const stop_trial& stop) {
  on(result_accepted{stop.step});
  // An end that was found only afterwards may or may not have been heard of by now, so it must not count.
  const bool unforeseen = state().training_end && !state().training_end->foreseen;
  if (unforeseen || stop.step < ledger_.end_step()) stop_ = {stop.step, trial_outcome::early_stopped};
}

void trial_verdict::on(const rung_verdict& verdict) {
  asking_ = false;
  ledger_.record(events::rung_judged{verdict.result.step, verdict.result.value, verdict.promoted});
}

// The objective's job gets no new checkpoint while a verdict is pending, so only its newest result can be unjudged.
bool trial_verdict::pending() const {
  if (stop_ || state().stop || state().results.empty()) return false;
  const step_number step = state().results.back().step;
  return (ledger_.config().early_stop && accepted_through_ < step) || is_at_rung(step);
}

bool trial_verdict::is_at_rung(step_number step) const {
  const std::optional<step_number> rung = closed_rung();
  return rung == step || (rung && ledger_.objective_is_reported() && *rung < step && step < ledger_.end_step());
}

void trial_verdict::ask() {
  if (asking_ || !pending()) return;
  const score result = state().results.back();
  if (ledger_.config().early_stop && accepted_through_ < result.step) {
    ledger_.send(judge_result{result});
    asking_ = true;
  } else if (state().rungs.contains(closed_rung().value())) {
    stop_ = {result.step, trial_outcome::pruned};
  } else {
    ledger_.send(judge_rung{ledger_.plan().id, {closed_rung().value(), result.value}});
    asking_ = true;
  }
}

void trial_verdict::begin_judging() {
  if (!ledger_.config().early_stop || !ledger_.objective()) return;
  std::vector<score> results = state().results;
  const std::shared_ptr<const events::forked>& fork = ledger_.plan().fork;
  if (fork && fork->patience_from && state().phases.empty()) results.insert(results.begin(), *fork->patience_from);
  accepted_through_ = 0;
  ledger_.send(restart_judging{*ledger_.objective(), std::move(results)});
}

void trial_verdict::record_stop() {
  ledger_.record(stop_.value());
  stop_.reset();
}

std::optional<step_number> trial_verdict::stopping_at() const {
  return stop_ ? std::optional{stop_->after_step} : std::nullopt;
}

std::optional<step_number> trial_verdict::closed_rung() const {
  if (!state().phases.empty()) return std::nullopt;
  for (const step_number rung : ledger_.plan().rungs) {
    if (state().training_end && rung >= state().training_end->step) break;
    if (!state().rungs.contains(rung) || !state().rungs.at(rung).promoted) return rung;
  }
  return std::nullopt;
}

step_number trial_verdict::judged_through() const {
  const std::optional<objective_config>& objective = ledger_.objective();
  if (!objective) return never;
  if (stop_) return stop_->after_step;
  if (pending()) return state().results.back().step - 1;
  if (ledger_.objective_is_reported()) return never;
  const std::vector<step_number> owed = state().owed(objective->job);
  return owed.empty() ? never : owed.front() - 1;
}

bool trial_verdict::is_complete() const {
  const auto owes_nothing = [this](const auto& scorer) { return state().owed(scorer.first).empty(); };
  return state().is_whole(ledger_.end_step()) && !stop_ && !pending() &&
         std::ranges::all_of(ledger_.config().scorers, owes_nothing);
}

}  // namespace troupe
