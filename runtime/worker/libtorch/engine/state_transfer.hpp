#pragma once

#include "runtime/worker/libtorch/engine/replica_group.hpp"
#include "runtime/worker/libtorch/tasks/python_bridge.hpp"

namespace troupe {

/// Returns rank 0's state on every replica. The others' weights and optimizer state are overwritten where they fit.
model_state from_first_replica(replica_group& replicas, bool is_first, const model_state& own, at::Device device);

}  // namespace troupe
