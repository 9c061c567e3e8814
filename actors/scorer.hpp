#pragma once

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// An evaler or a decoder, as the job's name says. They differ only in what they do with a batch.
scorer_actor spawn_scorer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                          const std::shared_ptr<job_thread>& thread);

}  // namespace troupe
