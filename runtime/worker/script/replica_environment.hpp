// What `torchrun` would set up for a script.
#pragma once

#include "runtime/platform/network/endpoint.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Where a job's c10d store is. Rank 0 serves it, on a port that it has yet to choose. The others wait to be told.
endpoint find_store(const job_setup& setup);
void announce_store(const job_setup& setup, int port);

/// Those of the job's replicas on this machine, in order of rank.
std::vector<replica_seat> seats_here(const job_setup& setup);

/// All but MASTER_PORT. A job with no crew is a world of one.
std::map<std::string, std::string> replica_environment(const job_setup& setup, const endpoint& store);

}  // namespace troupe
