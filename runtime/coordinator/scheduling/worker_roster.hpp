#pragma once

#include <set>

#include "messages/coordination.hpp"

namespace troupe {

/// Whether a job whose config says `node = wanted` may run on this node.
bool answers_to(const events::node_joined& node, const std::string& wanted);

/// Which node, slot and worker each job gets. A process is started only when its node has no idle one left, so their
/// number follows the slots and not the trials.
class worker_roster {
public:
  struct assignment {
    worker_id worker = 0;
    bool is_new = false;
    std::string node;
    replica_placement place;
  };

  /// With `replicas_may_span`, the replicas of one trainer may be on several nodes.
  worker_roster(int local_slots, bool replicas_may_span);

  void add_node(const node_joined& joined);
  /// Returns its workers, which are removed one by one afterwards.
  std::vector<worker_id> remove_node(const std::string& name);

  worker_id add_idle_here(engine_kind engine);
  /// Only a worker of the request's engine will do, and for a GPU only one that has used no other.
  /// One for each replica, or none at all if the job has to wait. A worker that last did the same job is preferred,
  /// because it has that job's data loaded.
  std::vector<assignment> assign(const hire_worker& request);
  std::string why_waiting(const hire_worker& request) const;

  /// They get no more jobs, and are removed one by one afterwards.
  std::vector<worker_id> take_idle_here();
  void make_idle(worker_id worker);
  void remove(worker_id worker);
  /// Until then, its slots are kept for its trainer's next attempt, unless another has no choice.
  void forget(trial_id trial) { seats_.erase(trial); }

private:
  struct node {
    events::node_joined offer;
    std::string address;
    std::string coordinator_address;  // As this node sees it.
    std::set<int> free_slots;
    std::set<std::tuple<engine_kind, std::optional<job_id>, worker_id>> idle;  // With the job that it last did.
    int busy = 0;
  };

  struct worker {
    std::string node;
    engine_kind engine;
    std::optional<job_id> job;
    std::optional<trial_id> trial;  // While it is busy.
    std::vector<int> held;          // A trainer's slots.
    std::vector<int> borrowed;      // Those that a scorer has to itself.
    std::optional<int> gpu;         // On which it has a CUDA context, for as long as it lives.
    std::optional<int> last_slot;   // Of an idle one that has trained. It may hold a copy of that replica's state.
  };

  std::vector<replica_seat> seats_for_trainer(const hire_worker& request) const;
  std::vector<replica_seat> choose_seats(const hire_worker& request, bool takes_kept) const;
  std::vector<assignment> assign_trainer(const hire_worker& request);
  std::vector<assignment> assign_scorer(const hire_worker& request);
  std::vector<int> spare_slots(const node& host, const hire_worker& request) const;
  std::string address_among(const node& host, const std::vector<replica_seat>& seats) const;
  node* node_for_scorer(const hire_worker& request);
  assignment take_worker(node& host, const hire_worker& request, const std::vector<int>& slots);

  bool replicas_may_span_;
  worker_id last_worker_ = 0;
  std::map<std::string, node> nodes_;
  std::map<worker_id, worker> workers_;
  std::map<trial_id, std::vector<replica_seat>> seats_;  // Of each trial's last trainer, by rank.
};

}  // namespace troupe
