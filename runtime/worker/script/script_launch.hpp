// What a script's job is started with.
#pragma once

#include "runtime/platform/network/endpoint.hpp"
#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/script/fork_server.hpp"

namespace troupe {

interpreter_setup interpreter_for(const script_config& script);

/// The ids of the GPUs that its jobs on this machine may be given.
std::vector<std::string> gpus_for(const script_config& script);

/// The variables that differ between jobs: which GPUs it sees, what Weights & Biases does, and with a `store`, those of
/// `torchrun`.
std::map<std::string, std::string> job_environment(const job_setup& setup, const std::optional<endpoint>& store);

json start_frame(const job_setup& setup, const path& own_folder, bool inspecting, const std::optional<endpoint>& store);

}  // namespace troupe
