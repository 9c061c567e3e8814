#include "actors/supervisor.hpp"

#include "actors/behaviour.hpp"
#include "actors/early_stopper.hpp"
#include "runtime/coordinator/trial/trial_control.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_store.hpp"

namespace troupe {
namespace {

class supervisor {
public:
  supervisor(supervisor_actor::pointer self, trial_plan plan, trial_state state, run_services services,
             scheduler_actor scheduler)
      : self_{self},
        services_{std::move(services)},
        scheduler_{std::move(scheduler)},
        control_{std::move(plan), std::move(state), now()} {
    act();
  }

  template <class Message>
  void on(const Message& message) {
    control_.on(message, now());
    act();
  }

  void on(const worker_hired& hired, const worker_actor& worker) {
    std::vector<replica>& replicas = workers_[hired.attempt.job];
    replicas.resize(static_cast<std::size_t>(hired.place.rank));
    replicas.push_back({worker, hired.place});
    on(hired);
  }

  void on(const wake_up& /*reminder*/) { act(); }

  // What replicas say to each other rests on no decision, so it waits for no commit. They drop what is stale.
  void on(const replica_order& order) { tell_followers(order); }
  void on(const write_share& order) { tell_followers(order); }
  void on(const replica_answer& answer) { deliver(answer); }
  void on(const share_written& share) { deliver(share); }

  void on(const committed& /*done*/) {
    ensure(!awaiting_commit_.empty(), "a commit is answered only once");
    const std::vector<order> orders = std::move(awaiting_commit_.front());
    awaiting_commit_.pop_front();
    deliver_all(orders);
  }

private:
  struct replica {
    worker_actor handle;
    replica_placement place;
  };

  instant now() const { return self_->clock().now(); }

  /// Nobody hears of a decision before it, and every decision before it, is in the journal.
  void act() {
    auto [record, orders] = control_.decide(now());
    // Progress is most of what is journalled, and nothing rests on it, so it goes unanswered.
    const bool awaited = !is_mere_progress(record);
    if (!is_empty(record))
      self_->send(services_.recorder, std::move(record),
                  awaited ? as<commit_listener_actor>(self_) : commit_listener_actor{},
                  abort_listener_actor{scheduler_});
    if (awaited) {
      awaiting_commit_.push_back(std::move(orders));
    } else if (awaiting_commit_.empty()) {
      deliver_all(orders);
    } else {
      std::ranges::move(orders, std::back_inserter(awaiting_commit_.back()));
    }
    alarm_.set(self_, control_.deadline());
  }

  void deliver_all(const std::vector<order>& orders) {
    for (const order& each : orders) std::visit([this](const auto& message) { deliver(message); }, each);
  }

  void deliver(const hire_worker& request) { self_->send(services_.pool, request, as<employer_actor>(self_)); }
  void deliver(const release_worker& request) { self_->send(services_.pool, request); }
  void deliver(const restart_judging& order) {
    const trial_config& config = control_.config();
    stopper_ = spawn_early_stopper(self_->system(), {order.objective, config.early_stop.value()}, order.results);
  }

  void deliver(const judge_result& request) { self_->send(stopper_, request, as<verdict_listener_actor>(self_)); }
  void deliver(const judge_rung& request) { self_->send(scheduler_, request, as<rung_listener_actor>(self_)); }
  void deliver(const abort_run& request) { self_->send(scheduler_, request); }

  void deliver(const export_checkpoint& request) {
    self_->send(services_.exporter, request, as<export_listener_actor>(self_));
  }

  void deliver(start_job command) {
    for (const replica& each : workers_.at(command.attempt.job)) {
      command.place = each.place;
      self_->send(each.handle, command, as<job_listener_actor>(self_));
    }
  }

  void deliver(const rendezvous_entry& entry) {
    for (const replica& each : workers_.at(entry.attempt.job)) self_->send(each.handle, entry);
  }

  void deliver(const examine_step& order) {
    for (const replica& each : workers_.at(order.attempt.job)) self_->send(each.handle, order);
  }

  void deliver(const stop_job& command) {
    if (command.for_followers) return tell_followers(command);
    self_->send(workers_.at(command.attempt.job).front().handle, command);
  }

  void deliver(const result_given& result) {
    const std::vector<replica>& replicas = workers_.at(result.attempt.job);
    const auto asker = std::ranges::find(replicas, result.rank, [](const replica& each) { return each.place.rank; });
    if (asker != replicas.end()) self_->send(asker->handle, result);
  }

  template <class Command>
  void tell_followers(const Command& command) {
    for (const replica& each : workers_.at(command.attempt.job))
      if (each.place.rank > 0) self_->send(each.handle, command);
  }

  /// Rank 0 passes on to the other replicas what they need to know.
  template <class Command>
  void deliver(const Command& command) {
    self_->send(workers_.at(command.attempt.job).front().handle, command);
  }

  void deliver(const trial_finished& finished) {
    self_->send(scheduler_, finished);
    self_->quit();
  }

  supervisor_actor::pointer self_;
  run_services services_;
  scheduler_actor scheduler_;
  early_stopper_actor stopper_;
  trial_control control_;
  std::map<job_id, std::vector<replica>> workers_;
  std::deque<std::vector<order>> awaiting_commit_;
  alarm alarm_;
};

}  // namespace

supervisor_actor spawn_supervisor(caf::actor_system& system, trial_plan plan, trial_state state, run_services services,
                                  scheduler_actor scheduler) {
  return spawn_with_state<supervisor_actor>(
      system, "supervisor",
      [plan = std::move(plan), state = std::move(state), services = std::move(services),
       scheduler = std::move(scheduler)](auto* self) mutable {
        return std::make_shared<supervisor>(self, std::move(plan), std::move(state), services, scheduler);
      });
}

}  // namespace troupe
