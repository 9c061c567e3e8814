// Joins a worker process to the coordinator. CAF's I/O layer gets one end of a socket pair, so no port is opened.
#pragma once

#include <caf/actor_system_config.hpp>

#include "messages/interfaces.hpp"
#include "runtime/core/base/descriptor.hpp"

namespace troupe {

/// For the coordinator and the workers alike.
struct linked_system_config : caf::actor_system_config {
  linked_system_config();
};

/// The coordinator's side.
void offer_pool(caf::actor_system& system, const worker_pool_actor& pool, descriptor socket);

/// The worker's side. Null if the coordinator is gone.
worker_pool_actor connect_to_pool(caf::actor_system& system, descriptor socket);

}  // namespace troupe
