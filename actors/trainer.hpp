#pragma once

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

struct trainer_actors {
  trainer_actor trainer;
  checkpointer_actor checkpointer;  // It writes on `disk`.
};

trainer_actors spawn_trainer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                             const std::shared_ptr<job_thread>& thread, executor& disk);

}  // namespace troupe
