#pragma once

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// What a worker process has, for as long as it lives.
struct worker_services {
  engine& learning;
  job_files& files;
  executor& compute;
  executor& disk;
  /// Whether the process, or one below it, has used CPU time or read bytes since the last call.
  std::function<bool()> process_busy;
};

worker_actor spawn_worker(caf::actor_system& system, worker_services services);

}  // namespace troupe
