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
  /// Whether the process has used CPU time or read bytes since the last call.
  std::function<bool()> process_busy;
  /// Readies the process for a job: sends its output to the job's log, or on a node fetches the job's files.
  std::function<void(job_setup&)> settle_in;
};

worker_actor spawn_worker(caf::actor_system& system, worker_services services);

}  // namespace troupe
