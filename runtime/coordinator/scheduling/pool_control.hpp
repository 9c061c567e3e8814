// What the worker pool decides: who waits, which workers are kept, and when an attempt is gone.
#pragma once

#include <variant>

#include "runtime/coordinator/scheduling/worker_roster.hpp"

namespace troupe {

struct launch_worker {
  worker_id worker = 0;
  std::string node;
  engine_kind engine;
};

struct kill_worker {
  worker_id worker = 0;
};

struct assign_worker {
  worker_id worker = 0;
  hire_worker job;
};

struct introduce_worker {
  worker_id worker = 0;
  worker_hired hired;
};

/// The last four are for the attempt's employer.
using pool_order = std::variant<launch_worker, kill_worker, assign_worker, introduce_worker, worker_awaited,
                                worker_recalled, worker_gone>;

class pool_control {
public:
  using job_key = std::pair<trial_id, job_id>;
  static job_key key_of(const attempt_id& attempt) { return {attempt.trial, attempt.job}; }

  explicit pool_control(worker_roster roster) : roster_{std::move(roster)} {}

  void on(const warm_up_workers& request);
  void on(const hire_worker& request);
  void on(const release_worker& request);
  void on(const worker_connected& connected);
  void on(const process_exited& exited);
  void on(const dismiss_idle_workers& request);
  void on(const trial_finished& finished) { roster_.forget(finished.trial); }
  void on(const node_joined& joined);
  void on(const node_leaving& leaving);
  void on(const node_lost& lost) { roster_.remove_node(lost.loss.node); }

  bool has(worker_id worker) const { return workers_.contains(worker); }
  /// Call after every message.
  std::vector<pool_order> take_orders() { return std::exchange(orders_, {}); }

private:
  /// The workers of one attempt. They come and go together.
  struct crew {
    hire_worker request;
    std::vector<worker_roster::assignment> members;
    std::optional<worker_gone> loss;
    bool recalled = false;
  };

  struct process {
    std::optional<int> pid;  // Once it has connected.
    std::optional<job_key> job;
  };

  void launch(worker_id id, const std::string& node, engine_kind engine);
  bool staff(crew& wanted);
  void staff_waiting();
  void introduce(const crew& hired);
  void kill_workers(crew& ending, worker_gone loss);
  void dismiss(const job_key& key);

  worker_roster roster_;
  std::map<worker_id, process> workers_;
  std::map<job_key, crew> crews_;
  std::vector<job_key> waiting_;
  std::vector<pool_order> orders_;
};

}  // namespace troupe
