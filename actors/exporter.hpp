#pragma once

#include "messages/interfaces.hpp"
#include "runtime/core/base/executor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Its thread is not the recorder's, so that copying a large model holds up no decision.
exporter_actor spawn_exporter(caf::actor_system& system, file_system& files, const path& run_directory, executor& disk);

}  // namespace troupe
