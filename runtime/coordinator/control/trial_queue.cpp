#include "runtime/coordinator/control/trial_queue.hpp"

#include "runtime/coordinator/control/worker_roster.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

trial_queue::trial_queue(const run_plan& plan, run_state state)
    : trials_{plan.config.trials()},
      train_{plan.config.first().train},
      sweep_{plan.config.sweep()},
      maximise_{state.objective && state.objective->maximise},
      unfinished_{std::move(state.trials)} {
  on_node(events::node_joined{.node = local_node, .slots = plan.slots});
  if (sweep_ && sweep_->asha) halving_.emplace(*sweep_->asha, maximise_);
  for (const auto& [id, trial] : unfinished_) {
    for (const auto& [step, rung] : trial.rungs) promotes(id, {step, rung.value});
    if (!trial.ended) continue;
    ends_.emplace(id, *trial.ended);
    if (!is_clean(trial.ended->outcome)) ++failures_;
  }
  std::erase_if(unfinished_, [](const auto& trial) { return trial.second.ended.has_value(); });
}

std::optional<trial_queue::entry> trial_queue::next() {
  while (ends_.contains(next_)) ++next_;
  if (closed() || running_ >= capacity() || next_ >= trials_) return std::nullopt;
  ++running_;
  auto earlier = unfinished_.extract(next_);
  return entry{next_++, earlier ? std::move(earlier.mapped()) : trial_state{}};
}

void trial_queue::on_finished(const trial_finished& finished) {
  --running_;
  if (!finished.ended) return;
  ends_.emplace(finished.trial, *finished.ended);
  if (!is_clean(finished.ended->outcome)) ++failures_;
}

void trial_queue::on_node(const events::node_joined& offer) {
  if (answers_to(offer, train_.place.node)) node_slots_[offer.node] = offer.slots;
}

/// With no slot at all, one trial starts anyway, so that its jobs can say what they wait for.
std::int64_t trial_queue::capacity() const {
  std::int64_t slots = 0;
  for (const auto& [node, own] : node_slots_) slots += own;
  return std::max<std::int64_t>(1, slots / train_.replicas);
}

bool trial_queue::too_many_failed() const {
  return sweep_ && sweep_->max_failed_trials && failures_ > *sweep_->max_failed_trials;
}

events::run_ended trial_queue::conclusion() const {
  std::optional<trial_id> best;
  if (!ends_.empty()) {
    const trial_id first = ranked(ends_, maximise_).front();
    const bool clean = is_clean(ends_.at(first).outcome);
    const bool scored = ends_.at(first).best.has_value();
    if (sweep_ ? clean && scored : clean || scored) best = first;
  }
  if (too_many_failed())
    return {run_outcome::failed, best,
            fmt::format("{} diverged or failed, more than sweep.max_failed_trials = {}", counted(failures_, "trial"),
                        *sweep_->max_failed_trials)};
  if (std::ssize(ends_) < trials_) return {interrupted_ ? run_outcome::interrupted : run_outcome::partial, best, ""};
  if (!sweep_ && failures_ > 0) return {run_outcome::failed, best, ends_.at(0).reason, false, ends_.at(0).misuse};
  if (!best) return {run_outcome::failed, best, "no trial has a result"};
  return {run_outcome::completed, best, ""};
}

std::optional<export_winner> trial_queue::winner(const events::run_ended& conclusion) const {
  if (!conclusion.best_trial || conclusion.outcome == run_outcome::interrupted) return std::nullopt;
  const bool scored = ends_.at(*conclusion.best_trial).best.has_value();
  return export_winner{*conclusion.best_trial, scored ? layout::best_export : layout::final_export};
}

}  // namespace troupe
