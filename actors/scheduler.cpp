#include "actors/scheduler.hpp"

#include "actors/behaviour.hpp"
#include "runtime/coordinator/control/trial_queue.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

class scheduler {
public:
  scheduler(scheduler_actor::pointer self, std::shared_ptr<const run_plan> plan, run_state state, run_services services,
            std::function<void(run_finished)> on_finished)
      : self_{self},
        plan_{std::move(plan)},
        queue_{*plan_, std::move(state)},
        services_{std::move(services)},
        on_finished_{std::move(on_finished)} {}

  void on(const start_run& /*request*/) { fill_slots(); }

  void on(const interrupt& /*request*/) {
    queue_.interrupt();
    fill_slots();
  }

  void on(const judge_rung& request, const rung_listener_actor& supervisor) {
    self_->send(supervisor, rung_verdict{request.result, queue_.promotes(request.trial, request.result)});
  }

  void on(const trial_finished& finished) {
    supervisors_.erase(finished.trial);
    end_trial(finished);
    fill_slots();
  }

  void on(const slots_offered& offer) {
    if (!asked_for_) return;
    offer_ = offer;
    fill_slots();
  }

  void on(const values_chosen& chosen) {
    searching_ = false;
    queue_.on_chosen(chosen.values);
    fill_slots();
  }

  void on(const node_joined& joined) { on_node(joined.offer); }
  void on(const node_lost& lost) { on_node(lost.loss); }

  void on(const export_done& /*done*/) { record_end(); }
  void on(const export_failed& failure) { on(abort_run{failure.text}); }

  /// The first time, the journal may still work: a worker's write may be all that failed.
  void on(const abort_run& request) {
    if (ending_) {
      finish({run_outcome::failed, conclusion_->aborted ? conclusion_->reason : request.reason});
      return;
    }
    conclusion_ = {.outcome = run_outcome::failed, .reason = request.reason, .aborted = true};
    for (const auto& [trial, supervisor] : supervisors_) self_->send_exit(supervisor, caf::exit_reason::kill);
    record_end();
  }

  void on(const committed& /*done*/) {
    --uncommitted_;
    if (uncommitted_ == 0 && ending_) finish({conclusion_->outcome, conclusion_->reason});
  }

private:
  template <class Change>
  void on_node(const Change& change) {
    if (conclusion_) return;
    record({{change}});
    queue_.on_node(change);
    fill_slots();
  }

  void fill_slots() {
    if (conclusion_) return;
    std::optional<trial_id> next = queue_.upcoming();
    for (; next && has_slots(*next) && has_values(); next = queue_.upcoming()) start_trial(*next);
    if (queue_.closed() && asked_for_) services_.slots->release(*std::exchange(asked_for_, std::nullopt));
    if (queue_.closed() && !interrupted_trials_)
      for (const auto& [trial, supervisor] : supervisors_) self_->send(supervisor, interrupt{});
    interrupted_trials_ = queue_.closed();
    if (!queue_.idle()) return;
    if (next) return tell_of_waiting();
    conclusion_ = queue_.conclusion();
    if (const auto winner = queue_.winner(*conclusion_)) {
      self_->send(services_.exporter, *winner, as<export_listener_actor>(self_));
    } else {
      record_end();
    }
  }

  template <class Answer>
  std::function<void(Answer)> reply_here() const {
    return [self = scheduler_actor{self_}](Answer answer) { caf::anon_send(self, std::move(answer)); };
  }

  failure_sink abort_here() const {
    return [abort = reply_here<abort_run>()](const std::string& reason) { abort({reason}); };
  }

  /// Asks for them if need be. A sweep asks for one trial at a time, so other runs get their turns in between.
  bool has_slots(trial_id id) {
    if (services_.slots == nullptr || !offer_.slots.empty()) return true;
    if (!asked_for_)
      services_.slots->ask(id, static_cast<int>(plan_->config.trial(id).train.replicas), reply_here<slots_offered>(),
                           abort_here());
    asked_for_ = id;
    return false;
  }

  /// Likewise. The search is asked as late as can be, when it knows the most.
  bool has_values() {
    if (searching_) return false;
    std::optional<search_request> question = queue_.question();
    searching_ = question.has_value();
    if (question) services_.search->ask(std::move(*question), reply_here<values_chosen>(), abort_here());
    return !searching_;
  }

  void tell_of_waiting() {
    if (offer_.waiting_for.empty()) return;
    record({{events::queue_waiting{std::exchange(offer_.waiting_for, {})}}});
    self_->send(services_.pool, dismiss_idle_workers{});
  }

  void start_trial(trial_id id) {
    const std::optional<events::trial_started> known = queue_.known_start();
    trial_state state = queue_.take();
    const slots_offered offer = std::exchange(offer_, {});
    asked_for_.reset();
    if (!offer.names.empty()) record({{events::slots_taken{offer.names}, id}});
    try {
      trial_plan plan = plan_->trial(id, known);
      plan.own_slots = offer.slots;
      supervisors_[id] =
          spawn_supervisor(self_->system(), std::move(plan), std::move(state), services_, scheduler_actor{self_});
    } catch (const input_error& error) {
      const events::trial_ended ended{.outcome = trial_outcome::failed, .reason = error.what()};
      const json_text params = known ? known->params : json_text{to_text(plan_->config.params(id))};
      record({{events::trial_started{.params = params, .last_step = 0}, id}, {ended, id}});
      end_trial({id, ended});
    }
  }

  void end_trial(const trial_finished& finished) {
    queue_.on_finished(finished);
    if (services_.slots == nullptr) return;
    // These slots may be the very ones that the next trial waits for. If not, the queue says so again.
    offer_.waiting_for.clear();
    services_.slots->release(finished.trial);
  }

  void record(std::vector<event> facts) {
    ++uncommitted_;
    self_->send(services_.recorder, commit{.events = std::move(facts)}, as<commit_listener_actor>(self_),
                as<abort_listener_actor>(self_));
  }

  void record_end() {
    if (ending_) return;
    ending_ = true;
    record({{conclusion_.value()}});
  }

  void finish(const run_finished& result) {
    on_finished_(result);
    self_->quit();
  }

  scheduler_actor::pointer self_;
  std::shared_ptr<const run_plan> plan_;
  trial_queue queue_;
  run_services services_;
  std::function<void(run_finished)> on_finished_;
  std::map<trial_id, supervisor_actor> supervisors_;
  std::optional<events::run_ended> conclusion_;
  // What the upcoming trial is waiting for.
  std::optional<trial_id> asked_for_;
  slots_offered offer_;
  bool searching_ = false;
  int uncommitted_ = 0;
  bool interrupted_trials_ = false;
  bool ending_ = false;
};

}  // namespace

scheduler_actor spawn_scheduler(caf::actor_system& system, std::shared_ptr<const run_plan> plan, run_state state,
                                run_services services, std::function<void(run_finished)> on_finished) {
  return spawn_with_state<scheduler_actor>(
      system, "scheduler",
      [plan = std::move(plan), state = std::move(state), services = std::move(services),
       on_finished = std::move(on_finished)](auto* self) mutable {
        return std::make_shared<scheduler>(self, plan, std::move(state), services, on_finished);
      });
}

}  // namespace troupe
