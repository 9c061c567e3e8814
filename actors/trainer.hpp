#pragma once

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// Spawns its checkpointer too, which writes on `disk`.
trainer_actor spawn_trainer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                            const std::shared_ptr<job_thread>& thread, executor& disk);

}  // namespace troupe
