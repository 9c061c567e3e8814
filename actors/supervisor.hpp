#pragma once

#include "messages/interfaces.hpp"
#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/coordinator/scheduling/trial_supplies.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

/// The actors that all of a run's trials share.
struct run_services {
  worker_pool_actor pool;
  recorder_actor recorder;
  exporter_actor exporter;
  slot_supply* slots = nullptr;    // If the run is queued.
  value_search* search = nullptr;  // If its sweep searches.
};

/// Starts or continues the trial at once, and ends after telling the scheduler `trial_finished`.
supervisor_actor spawn_supervisor(caf::actor_system& system, trial_plan plan, trial_state state, run_services services,
                                  scheduler_actor scheduler);

}  // namespace troupe
