#pragma once

#include "messages/interfaces.hpp"
#include "runtime/core/base/executor.hpp"
#include "runtime/core/storage/run_store.hpp"

namespace troupe {

/// Sees each event once it is in the journal, on the recorder's thread.
using event_view = std::function<void(const event&)>;

/// After a storage failure it carries out nothing more, because later commits rest on the one that failed.
recorder_actor spawn_recorder(caf::actor_system& system, std::shared_ptr<run_store> store, executor& disk,
                              event_view view);

}  // namespace troupe
