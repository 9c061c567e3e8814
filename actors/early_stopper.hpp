#pragma once

#include "messages/interfaces.hpp"
#include "runtime/coordinator/policy/early_stopping.hpp"

namespace troupe {

/// `earlier` are the results that the journal already holds.
early_stopper_actor spawn_early_stopper(caf::actor_system& system, early_stopping rule,
                                        const std::vector<score>& earlier);

}  // namespace troupe
