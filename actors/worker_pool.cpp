#include "actors/worker_pool.hpp"

#include "actors/behaviour.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

class worker_pool {
public:
  worker_pool(worker_pool_actor::pointer self, worker_launcher& launcher, worker_roster roster)
      : self_{self}, launcher_{launcher}, roster_{std::move(roster)} {}

  void on(const warm_up_workers& request) {
    for (int started = 0; started < request.count; ++started)
      launch(roster_.add_idle_here(request.engine), local_node, request.engine);
  }

  void on(const hire_worker& request, const employer_actor& employer) {
    const job_key key = key_of(request.attempt);
    crews_[key] = {.request = request, .employer = employer};
    if (staff(crews_[key])) return;
    waiting_.push_back(key);
    self_->send(employer, worker_awaited{request.attempt, roster_.why_waiting(request)});
  }

  void on(const release_worker& request) {
    // Without a crew, `worker_gone` is already on its way.
    const auto found = crews_.find(key_of(request.attempt));
    if (found == crews_.end() || found->second.request.attempt != request.attempt || found->second.loss) return;
    crew& leaving = found->second;
    // LibTorch's replicas are bound to each other, so they are not kept.
    const hire_worker& hired = leaving.request;
    const bool bound = leaving.members.size() > 1 && hired.engine == engine_kind::libtorch;
    // Its workers also keep memory on their GPU, which the queue may give to another run next.
    const bool holds_gpu = !hired.own_slots.empty() && hired.engine == engine_kind::libtorch && hired.device != "cpu";
    if (!leaving.members.empty() && (request.kill || leaving.recalled || bound || holds_gpu))
      return kill_workers(leaving, {request.attempt});
    for (const worker_roster::assignment& member : leaving.members) {
      roster_.make_idle(member.worker);
      workers_.at(member.worker).job.reset();
    }
    std::erase(waiting_, found->first);
    leaving.loss = {request.attempt};
    dismiss(found->first);
  }

  void on(const worker_connected& connected, const worker_actor& handle) {
    const auto found = workers_.find(connected.worker);
    if (found == workers_.end()) return;
    found->second.handle = handle;
    found->second.pid = connected.pid;
    if (found->second.job) introduce(crews_.at(*found->second.job));
  }

  void on(const process_exited& exited) {
    const std::optional<job_key> job = take_entry(workers_, exited.worker).job;
    roster_.remove(exited.worker);
    if (!job) return;
    crew& owner = crews_.at(*job);
    const auto member = std::ranges::find(owner.members, exited.worker, &worker_roster::assignment::worker);
    ensure(member != owner.members.end(), "a worker is in the crew of its job");
    const std::string which = owner.request.slots > 1 ? "replica " + std::to_string(member->place.rank) + ": " : "";
    owner.members.erase(member);
    if (!owner.loss) kill_workers(owner, {owner.request.attempt, which + exited.reason, exited.with_its_node});
    if (owner.members.empty()) dismiss(*job);
  }

  void on(const dismiss_idle_workers& /*request*/) {
    for (const worker_id worker : roster_.take_idle_here()) launcher_.kill(worker);
  }

  void on(const worker_broke& broke) { throw internal_error{broke.text}; }

  void on(const node_joined& joined) {
    roster_.add_node(joined);
    staff_waiting();
  }

  void on(const node_leaving& leaving) {
    for (const worker_id worker : roster_.remove_node(leaving.node)) {
      const std::optional<job_key>& job = workers_.at(worker).job;
      if (!job) {
        launcher_.kill(worker);
      } else if (crew& busy = crews_.at(*job); !std::exchange(busy.recalled, true)) {
        self_->send(busy.employer, worker_recalled{busy.request.attempt});
      }
    }
  }

  void on(const node_lost& lost) { roster_.remove_node(lost.loss.node); }

private:
  using job_key = std::pair<trial_id, job_id>;

  /// The workers of one attempt. They come and go together.
  struct crew {
    hire_worker request;
    employer_actor employer;
    std::vector<worker_roster::assignment> members;
    std::optional<worker_gone> loss;
    bool recalled = false;
  };

  struct process {
    worker_actor handle;
    int pid = 0;
    std::optional<job_key> job;
  };

  static job_key key_of(const attempt_id& attempt) { return {attempt.trial, attempt.job}; }

  void launch(worker_id id, const std::string& node, engine_kind engine) {
    workers_[id] = {};
    launcher_.launch(id, node, engine, worker_pool_actor{self_});
  }

  bool staff(crew& wanted) {
    wanted.members = roster_.assign(wanted.request);
    for (const worker_roster::assignment& member : wanted.members) {
      if (member.is_new) launch(member.worker, member.node, wanted.request.engine);
      launcher_.assign(member.worker, wanted.request);
      workers_.at(member.worker).job = key_of(wanted.request.attempt);
    }
    introduce(wanted);
    return !wanted.members.empty();
  }

  void staff_waiting() {
    std::erase_if(waiting_, [this](const job_key& key) {
      crew& wanted = crews_.at(key);
      if (!staff(wanted)) return false;
      self_->send(wanted.employer, worker_awaited{wanted.request.attempt, std::nullopt});
      return true;
    });
  }

  void introduce(const crew& hired) {
    const auto is_up = [this](const worker_roster::assignment& member) {
      return workers_.at(member.worker).handle != nullptr;
    };
    if (hired.loss || !std::ranges::all_of(hired.members, is_up)) return;
    for (const worker_roster::assignment& member : hired.members) {
      const process& worker = workers_.at(member.worker);
      self_->send(hired.employer, worker_hired{hired.request.attempt, worker.pid, member.node, member.place},
                  worker.handle);
    }
  }

  void kill_workers(crew& ending, worker_gone loss) {
    ending.loss = std::move(loss);
    for (const worker_roster::assignment& member : ending.members) launcher_.kill(member.worker);
  }

  void dismiss(const job_key& key) {
    const crew gone = take_entry(crews_, key);
    self_->send(gone.employer, gone.loss.value());
    staff_waiting();
  }

  worker_pool_actor::pointer self_;
  worker_launcher& launcher_;
  worker_roster roster_;
  std::map<worker_id, process> workers_;
  std::map<job_key, crew> crews_;
  std::vector<job_key> waiting_;
};

}  // namespace

worker_pool_actor spawn_worker_pool(caf::actor_system& system, worker_launcher& launcher, worker_roster roster) {
  return spawn_with_state<worker_pool_actor>(system, "worker pool",
                                             [&launcher, roster = std::move(roster)](auto* self) {
                                               return std::make_shared<worker_pool>(self, launcher, roster);
                                             });
}

}  // namespace troupe
