#include "actors/scheduler.hpp"

#include "actors/behaviour.hpp"
#include "runtime/coordinator/scheduling/run_control.hpp"

namespace troupe {
namespace {

class scheduler {
public:
  scheduler(scheduler_actor::pointer self, std::shared_ptr<const run_plan> plan, run_state state, run_services services,
            std::function<void(run_finished)> on_finished)
      : self_{self},
        plan_{std::move(plan)},
        services_{std::move(services)},
        control_{*plan_, std::move(state), services_.slots != nullptr},
        on_finished_{std::move(on_finished)} {}

  template <class Message>
  void on(const Message& message) {
    if constexpr (std::is_same_v<Message, trial_finished>) {
      supervisors_.erase(message.trial);
      self_->send(services_.pool, message);
    }
    control_.on(message);
    for (run_order& order : control_.take_orders()) std::visit([this](auto& each) { deliver(std::move(each)); }, order);
  }

  void on(const judge_rung& request, const rung_listener_actor& supervisor) {
    self_->send(supervisor, control_.judge(request));
  }

private:
  void deliver(commit record) {
    self_->send(services_.recorder, std::move(record), as<commit_listener_actor>(self_),
                as<abort_listener_actor>(self_));
  }

  void deliver(start_trial order) {
    supervisor_actor& supervisor = supervisors_[order.plan.id];
    supervisor = spawn_supervisor(self_->system(), std::move(order.plan), std::move(order.state), services_,
                                  scheduler_actor{self_});
  }

  void deliver(interrupt_trials /*order*/) {
    for (const auto& [trial, supervisor] : supervisors_) self_->send(supervisor, interrupt{});
  }

  void deliver(kill_trials /*order*/) {
    for (const auto& [trial, supervisor] : supervisors_) self_->send_exit(supervisor, caf::exit_reason::kill);
  }

  void deliver(ask_for_slots order) {
    services_.slots->ask(order.trial, order.slots, reply_here<slots_offered>(), abort_here());
  }

  void deliver(release_slots order) const { services_.slots->release(order.trial); }

  void deliver(search_request question) {
    services_.search->ask(std::move(question), reply_here<values_chosen>(), abort_here());
  }

  void deliver(dismiss_idle_workers order) { self_->send(services_.pool, order); }
  void deliver(const export_winner& order) { self_->send(services_.exporter, order, as<export_listener_actor>(self_)); }

  void deliver(const run_finished& result) {
    on_finished_(result);
    self_->quit();
  }

  template <class Answer>
  std::function<void(Answer)> reply_here() const {
    return [self = scheduler_actor{self_}](Answer answer) { caf::anon_send(self, std::move(answer)); };
  }

  failure_sink abort_here() const {
    return [abort = reply_here<abort_run>()](const std::string& reason) { abort({reason}); };
  }

  scheduler_actor::pointer self_;
  std::shared_ptr<const run_plan> plan_;
  run_services services_;
  run_control control_;
  std::function<void(run_finished)> on_finished_;
  std::map<trial_id, supervisor_actor> supervisors_;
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
