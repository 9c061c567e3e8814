#pragma once

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

checkpointer_actor spawn_checkpointer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                                      std::weak_ptr<job_thread> job, std::shared_ptr<snapshot> buffer, executor& disk);

}  // namespace troupe
