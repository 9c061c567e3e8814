// What a script's job is started with.
#pragma once

#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/script/fork_server.hpp"

namespace troupe {

interpreter_setup interpreter_for(const script_config& script);

/// The variables that differ between jobs: which GPU it sees, and what Weights & Biases does.
std::map<std::string, std::string> job_environment(const job_setup& setup);

json start_frame(const job_setup& setup, const path& own_folder, bool inspecting);

}  // namespace troupe
