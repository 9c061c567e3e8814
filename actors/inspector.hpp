#pragma once

#include "messages/interfaces.hpp"
#include "runtime/coordinator/startup/run_inspection.hpp"

namespace troupe {

/// Borrows a worker, which keeps the data that it loads, and calls `on_done` once the worker is back in the pool.
inspector_actor spawn_inspector(caf::actor_system& system, const worker_pool_actor& pool, const trial_config& config,
                                const inspection_terms& terms, std::function<void(inspection_result)> on_done);

}  // namespace troupe
