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
    queue_.on_finished(finished);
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
    while (auto next = queue_.next()) start_trial(next->id, std::move(next->state));
    if (queue_.closed() && !interrupted_trials_)
      for (const auto& [trial, supervisor] : supervisors_) self_->send(supervisor, interrupt{});
    interrupted_trials_ = queue_.closed();
    if (!queue_.idle()) return;
    conclusion_ = queue_.conclusion();
    if (const auto winner = queue_.winner(*conclusion_)) {
      self_->send(services_.exporter, *winner, as<export_listener_actor>(self_));
    } else {
      record_end();
    }
  }

  void start_trial(trial_id id, trial_state state) {
    try {
      trial_plan plan = plan_->trial(id, state.started);
      supervisors_[id] =
          spawn_supervisor(self_->system(), std::move(plan), std::move(state), services_, scheduler_actor{self_});
    } catch (const input_error& error) {
      const events::trial_ended ended{.outcome = trial_outcome::failed, .reason = error.what()};
      record({{events::trial_started{.params = {to_text(plan_->config.params(id))}, .last_step = 0}, id}, {ended, id}});
      queue_.on_finished({id, ended});
    }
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
