#include "runtime/coordinator/scheduling/trial_queue.hpp"

#include "runtime/coordinator/scheduling/worker_roster.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

trial_queue::trial_queue(const run_plan& plan, run_state state)
    : config_{plan.config},
      trials_{plan.config.trials()},
      train_{plan.config.first().train},
      sweep_{plan.config.sweep()},
      maximise_{state.objective && state.objective->maximise},
      unfinished_{std::move(state.trials)} {
  on_node(events::node_joined{.node = local_node, .slots = plan.slots});
  if (sweep_ && sweep_->asha) halving_.emplace(*sweep_->asha, maximise_);
  if (state.later_objective) maximise_ = state.later_objective->maximise;
  for (const auto& [id, trial] : unfinished_) {
    for (const auto& [step, rung] : trial.rungs) promotes(id, {step, rung.value});
    if (trial.started && config_.searches()) chosen_[id / repeats()] = trial.started->params;
    if (!trial.ended) continue;
    ends_.emplace(id, *trial.ended);
    if (!is_clean(trial.ended->outcome)) ++failures_;
  }
  std::erase_if(unfinished_, [](const auto& trial) { return trial.second.ended.has_value(); });
}

std::optional<trial_id> trial_queue::upcoming() {
  while (ends_.contains(next_)) ++next_;
  return closed() || running_ >= capacity() || next_ >= trials_ ? std::nullopt : std::optional{next_};
}

std::optional<search_request> trial_queue::question() const {
  search_request request{.point = next_ / repeats(), .maximise = maximise_};
  if (!config_.searches() || chosen_.contains(request.point)) return std::nullopt;
  std::map<std::int64_t, trial_group> ended;
  for (trial_group& group : ranked_groups(ends_, maximise_, repeats())) {
    const std::int64_t point = group.trials.front() / repeats();
    if (std::ssize(group.trials) == repeats()) ended[point] = std::move(group);
  }
  for (const auto& [point, values] : chosen_) {
    const auto group = ended.find(point);
    const bool running = group == ended.end();
    request.tried.push_back({values, running, !running && group->second.clean ? group->second.mean : std::nullopt});
  }
  return request;
}

std::optional<events::trial_started> trial_queue::known_start() const {
  if (const auto earlier = unfinished_.find(next_); earlier != unfinished_.end() && earlier->second.started)
    return earlier->second.started;
  if (!config_.searches()) return std::nullopt;
  // The seed is the trial's own.
  json params = config_.params(next_);
  const json chosen = as_json(chosen_.at(next_ / repeats()));
  for (const sweep_axis& axis : sweep_.value().axes) params[axis.key] = chosen.at(axis.key);
  return events::trial_started{.params = {to_text(params)}};
}

trial_state trial_queue::take() {
  ++running_;
  auto earlier = unfinished_.extract(next_++);
  return earlier ? std::move(earlier.mapped()) : trial_state{};
}

void trial_queue::on_finished(const trial_finished& finished) {
  --running_;
  if (finished.later_objective) maximise_ = finished.later_objective->maximise;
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
  for (const auto& [node, own] : node_slots_) slots += own / train_.gpus;
  return std::max<std::int64_t>(1, slots / train_.replicas);
}

bool trial_queue::too_many_failed() const {
  return sweep_ && sweep_->max_failed_trials && failures_ > *sweep_->max_failed_trials;
}

events::run_ended trial_queue::conclusion() const {
  std::optional<trial_id> best;
  if (!ends_.empty()) {
    const trial_id first = ranked(ends_, maximise_, repeats()).front();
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
