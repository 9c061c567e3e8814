#pragma once

#include "actors/supervisor.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// Waits for `start_run`. Calls `on_finished` once, when the run's end is journalled or nothing more can be.
scheduler_actor spawn_scheduler(caf::actor_system& system, std::shared_ptr<const run_plan> plan, run_state state,
                                run_services services, std::function<void(run_finished)> on_finished);

}  // namespace troupe
