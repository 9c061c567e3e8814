// What a script's job is started with.
#pragma once

#include <unistd.h>

#include "runtime/platform/process/fork_frames.hpp"
#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/script/script_frames.hpp"

namespace troupe {

using variable_map = std::map<std::string, std::string>;
using frames::file_rights;

/// Why a script is run, and where it may write.
struct script_role {
  bool inspecting = false;
  file_rights rights = file_rights::new_files;
  path own_folder;
  path scratch;
  path logs;  // The trial's, if it is to keep account of the trainer's files there.
  int output = STDERR_FILENO;
};

script_role role_in_run(const job_setup& setup, bool fresh);

/// `early` are the variables that the script sets above `import torch`.
frames::interpreter interpreter_for(const trial_config& config, const variable_map& early);

/// The ids of the GPUs that its jobs on this machine may be given.
std::vector<std::string> gpus_for(const script_config& script);

/// The variables that differ between jobs: which GPUs it sees, what Weights & Biases does, and with a `store`, those of
/// `torchrun`.
std::map<std::string, std::string> job_environment(const job_setup& setup, const std::optional<endpoint>& store);

frames::start start_frame(const job_setup& setup, const script_role& role, const std::optional<endpoint>& store);

/// Whether a script that was started for one job has done up to its loop what it would have done for the other.
bool starts_alike(const job_setup& one, const job_setup& other);

}  // namespace troupe
