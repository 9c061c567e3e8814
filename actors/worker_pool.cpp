#include "actors/worker_pool.hpp"

#include "actors/behaviour.hpp"
#include "runtime/control/worker_roster.hpp"

namespace troupe {
namespace {

class worker_pool {
public:
  worker_pool(worker_pool_actor::pointer self, worker_launcher& launcher) : self_{self}, launcher_{launcher} {}

  void on(const warm_up_workers& request) {
    for (int started = 0; started < request.count; ++started) launch(roster_.add_idle());
  }

  void on(const hire_worker& request, const employer_actor& employer) {
    const auto [id, is_new] = roster_.assign(request.attempt);
    if (is_new) launch(id);
    launcher_.follow_log(id, request.log_file);
    workers_.at(id).employer = employer;
    introduce(id);
  }

  void on(const release_worker& request, const employer_actor& employer) {
    // Without a worker, `worker_gone` is already on its way.
    const std::optional<worker_id> id = roster_.worker_of(request.attempt);
    if (!id) return;
    if (request.kill) {
      launcher_.kill(*id);
      return;
    }
    roster_.make_idle(*id);
    workers_.at(*id).employer = nullptr;
    self_->send(employer, worker_gone{request.attempt, ""});
  }

  void on(const worker_connected& connected, const worker_actor& handle) {
    const auto worker = workers_.find(connected.worker);
    if (worker == workers_.end()) return;
    worker->second.handle = handle;
    worker->second.pid = connected.pid;
    introduce(connected.worker);
  }

  void on(const process_exited& exited) {
    if (const auto attempt = roster_.attempt_of(exited.worker))
      self_->send(workers_.at(exited.worker).employer, worker_gone{*attempt, exited.reason});
    roster_.remove(exited.worker);
    workers_.erase(exited.worker);
  }

private:
  struct member {
    worker_actor handle;
    int pid = 0;
    employer_actor employer;
  };

  void launch(worker_id id) {
    workers_[id] = {};
    launcher_.launch(id, worker_pool_actor{self_});
  }

  void introduce(worker_id id) {
    const member& worker = workers_.at(id);
    if (const auto attempt = roster_.attempt_of(id); attempt && worker.handle)
      self_->send(worker.employer, worker_hired{*attempt, worker.pid, "local"}, worker.handle);
  }

  worker_pool_actor::pointer self_;
  worker_launcher& launcher_;
  worker_roster roster_;
  std::map<worker_id, member> workers_;
};

}  // namespace

worker_pool_actor spawn_worker_pool(caf::actor_system& system, worker_launcher& launcher) {
  return spawn_with_state<worker_pool_actor>(
      system, [&launcher](auto* self) { return std::make_shared<worker_pool>(self, launcher); });
}

}  // namespace troupe
