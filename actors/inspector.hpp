#pragma once

#include "messages/interfaces.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

using inspection_result = std::variant<task_inspected, job_failed>;

/// Borrows a worker, which keeps the data that it loads, and calls `on_done` once the worker is back in the pool.
inspector_actor spawn_inspector(caf::actor_system& system, const worker_pool_actor& pool, const trial_config& config,
                                bool all_local, std::function<void(inspection_result)> on_done);

}  // namespace troupe
