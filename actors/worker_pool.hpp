#pragma once

#include "messages/interfaces.hpp"
#include "runtime/coordinator/scheduling/worker_roster.hpp"

namespace troupe {

/// Where workers come from: processes here and on nodes, or a simulation of them.
class worker_launcher {
public:
  virtual ~worker_launcher() = default;

  /// The worker sends `pool` its `worker_connected`, and the launcher sends `process_exited`, in either order.
  virtual void launch(worker_id worker, const std::string& node, engine_kind engine, const worker_pool_actor& pool) = 0;
  virtual void kill(worker_id worker) = 0;
  /// If the worker dies, what it last wrote to the job's log goes into the reason.
  virtual void assign(worker_id worker, const hire_worker& job) = 0;
};

worker_pool_actor spawn_worker_pool(caf::actor_system& system, worker_launcher& launcher, worker_roster roster);

}  // namespace troupe
