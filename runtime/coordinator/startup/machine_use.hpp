// How a run will use this machine's GPUs and memory, to be said before it trains.
#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"

namespace troupe {

/// Which of these GPUs the first trials' jobs get, and which are idle. Empty if they use none, or if nodes may join.
std::string gpu_use(const run_plan& plan, const std::vector<std::string>& gpus);

/// A warning, unless the copies from which a script's checkpoints are written fit into so much memory.
std::optional<std::string> snapshots_too_large(const run_plan& plan, std::int64_t memory_bytes);

}  // namespace troupe
