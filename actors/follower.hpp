#pragma once

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// It writes its share of each checkpoint on `disk`.
follower_actor spawn_follower(caf::actor_system& system, const start_job& start, const job_tools& tools,
                              const std::shared_ptr<job_thread>& thread, executor& disk);

}  // namespace troupe
