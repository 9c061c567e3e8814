#include "runtime/coordinator/scheduling/run_control.hpp"

#include "runtime/core/base/errors.hpp"

namespace troupe {

void run_control::on(const interrupt& /*request*/) {
  queue_.interrupt();
  fill_slots();
}

void run_control::on(const trial_finished& finished) {
  end_trial(finished);
  fill_slots();
}

void run_control::on(const slots_offered& offer) {
  if (!asked_for_) return;
  offer_ = offer;
  fill_slots();
}

void run_control::on(const values_chosen& chosen) {
  searching_ = false;
  queue_.on_chosen(chosen.values);
  fill_slots();
}

/// The first time, the journal may still work: a worker's write may be all that failed.
void run_control::on(const abort_run& request) {
  if (phase_ == phase::ending) {
    orders_.emplace_back(run_finished{run_outcome::failed, conclusion_.aborted ? conclusion_.reason : request.reason});
    return;
  }
  conclusion_ = {.outcome = run_outcome::failed, .reason = request.reason, .aborted = true};
  orders_.emplace_back(kill_trials{});
  record_end();
}

void run_control::on(const committed& /*done*/) {
  --uncommitted_;
  if (uncommitted_ == 0 && phase_ == phase::ending)
    orders_.emplace_back(run_finished{conclusion_.outcome, conclusion_.reason});
}

void run_control::fill_slots() {
  if (phase_ >= phase::exporting) return;
  std::optional<trial_id> next = queue_.upcoming();
  for (; next && has_slots(*next) && has_values(); next = queue_.upcoming()) start(*next);
  if (queue_.closed() && phase_ == phase::running) {
    phase_ = phase::closing;
    if (const std::optional<trial_id> asked = std::exchange(asked_for_, std::nullopt))
      orders_.emplace_back(release_slots{*asked});
    orders_.emplace_back(interrupt_trials{});
  }
  if (!queue_.idle()) return;
  if (!next) return conclude();
  if (offer_.waiting_for.empty()) return;
  record({{events::queue_waiting{std::exchange(offer_.waiting_for, {})}}});
  orders_.emplace_back(dismiss_idle_workers{});
}

/// Asks for them if need be. A sweep asks for one trial at a time, so other runs get their turns in between.
bool run_control::has_slots(trial_id id) {
  if (!is_queued_ || !offer_.slots.empty()) return true;
  if (!asked_for_) orders_.emplace_back(ask_for_slots{id, plan_.config.trial(id).train.slots()});
  asked_for_ = id;
  return false;
}

/// Likewise. The search is asked as late as can be, when it knows the most.
bool run_control::has_values() {
  if (searching_) return false;
  std::optional<search_request> question = queue_.question();
  searching_ = question.has_value();
  if (question) orders_.emplace_back(std::move(*question));
  return !searching_;
}

void run_control::start(trial_id id) {
  const std::optional<events::trial_started> known = queue_.known_start();
  trial_state state = queue_.take();
  const slots_offered offer = std::exchange(offer_, {});
  asked_for_.reset();
  if (!offer.names.empty()) record({{events::slots_taken{offer.names}, id}});
  try {
    trial_plan plan = plan_.trial(id, known);
    plan.own_slots = offer.slots;
    orders_.emplace_back(start_trial{std::move(plan), std::move(state)});
  } catch (const input_error& error) {
    const events::trial_ended ended{.outcome = trial_outcome::failed, .reason = error.what()};
    const json_text params = known ? known->params : json_text{to_text(plan_.config.params(id))};
    record({{events::trial_started{.params = params, .last_step = 0}, id}, {ended, id}});
    end_trial({id, ended});
  }
}

void run_control::end_trial(const trial_finished& finished) {
  queue_.on_finished(finished);
  if (!is_queued_) return;
  // These slots may be the very ones that the next trial waits for. If not, the queue says so again.
  offer_.waiting_for.clear();
  orders_.emplace_back(release_slots{finished.trial});
}

void run_control::conclude() {
  phase_ = phase::exporting;
  conclusion_ = queue_.conclusion();
  const std::optional<export_winner> winner = queue_.winner(conclusion_);
  if (!winner) return record_end();
  orders_.emplace_back(*winner);
}

void run_control::record(std::vector<event> facts) {
  ++uncommitted_;
  orders_.emplace_back(commit{.events = std::move(facts)});
}

void run_control::record_end() {
  if (std::exchange(phase_, phase::ending) != phase::ending) record({{conclusion_}});
}

}  // namespace troupe
