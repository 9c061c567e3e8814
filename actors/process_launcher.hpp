#pragma once

#include <atomic>
#include <mutex>

#include "actors/worker_pool.hpp"
#include "runtime/coordinator/nodes/node_hub.hpp"
#include "runtime/platform/process/fork_servers.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {

/// Starts each worker as a process of its engine's program: on this machine, or through the hub on a node.
class process_launcher final : public worker_launcher {
public:
  process_launcher(caf::actor_system& system, process_table& processes, const fork_servers& forks)
      : system_{system}, processes_{processes}, forks_{forks} {}

  /// Whether LibTorch's workers on this machine import PyTorch as they start, and so before their output goes to a log.
  void start_python_early(bool is_early) { python_is_early_ = is_early; }

  /// Starts taking nodes, of whose coming and going the pool and the scheduler hear.
  void listen(descriptor socket, const credentials& own, const run_plan& plan, const worker_pool_actor& pool,
              const scheduler_actor& scheduler);
  /// Unless the run is `over`, the nodes wait for it to be continued.
  void stop_listening(bool over);

  void launch(worker_id worker, const std::string& node, engine_kind engine, const worker_pool_actor& pool) override;
  void kill(worker_id worker) override;
  void assign(worker_id worker, const hire_worker& job) override;

private:
  struct child {
    std::optional<process_table::ticket> ticket;  // None on a node.
    path log;
    std::uintmax_t log_start = 0;
  };

  void launch_here(worker_id worker, engine_kind engine, const worker_pool_actor& pool);
  void report_exit(const worker_pool_actor& pool, process_exited exit);

  caf::actor_system& system_;
  process_table& processes_;
  const fork_servers& forks_;

  std::atomic<bool> python_is_early_ = false;
  std::mutex mutex_;
  std::map<worker_id, child> children_;
  std::mutex hub_mutex_;  // Apart from the other, which the hub's own threads take.
  std::optional<node_hub> hub_;
};

}  // namespace troupe
