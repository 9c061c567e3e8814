#pragma once

#include "messages/interfaces.hpp"
#include "runtime/jobs/job_tools.hpp"

namespace troupe {

/// What a worker process has, for as long as it lives.
struct worker_services {
  engine& learning;
  file_system& files;
  executor& compute;
  executor& disk;
  /// Whether the process has used CPU time or read bytes since the last call.
  std::function<bool()> process_busy;
  /// Sends the process's own output to a file.
  std::function<void(const path&)> log_to;
};

worker_actor spawn_worker(caf::actor_system& system, worker_services services);

}  // namespace troupe
