// How many trainers this machine has room for.
#pragma once

#include "runtime/core/config/run_config.hpp"

namespace troupe {

/// The ids of those that its jobs may be given.
std::vector<std::string> gpus_of(const trial_config& config);

/// The GPUs or the cores, and enough for one trainer's replicas on the CPU.
int default_slots(const run_config& config);

/// The slots of the machine's queue, by names that mean the same in every process, whichever GPUs that may see. With
/// more slots than GPUs, some share one. Throws `input_error` if a trial cannot take its slots from those.
std::vector<std::string> queue_slots(const run_config& config);

/// Throws `input_error` if two of LibTorch's replicas would get one GPU. On nodes, they find that out when they meet.
void check_replicas_have_gpus(const run_config& config);

}  // namespace troupe
