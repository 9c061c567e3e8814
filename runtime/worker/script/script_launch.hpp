// What a script's job is started with.
#pragma once

#include "runtime/platform/network/endpoint.hpp"
#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/script/fork_server.hpp"

namespace troupe {

using variable_map = std::map<std::string, std::string>;

/// What a process may do to the user's files: see docs/scripts.md.
enum class file_rights {
  all,
  once_restored,  // It has yet to learn which of them its checkpoint accounts for.
  new_files,
  once_scoring,
};

constexpr auto names_of(file_rights /*tag*/) { return std::array{"all", "once_restored", "new_files", "once_scoring"}; }

/// Why a script is run, and where it may write.
struct script_role {
  bool inspecting = false;
  file_rights rights = file_rights::new_files;
  path own_folder;
  path scratch;
  path logs;  // The trial's, if it is to keep account of the trainer's files there.
};

script_role role_in_run(const job_setup& setup, bool fresh);

/// `early` are the variables that the script sets above `import torch`.
interpreter_setup interpreter_for(const script_config& script, const variable_map& early);

/// The ids of the GPUs that its jobs on this machine may be given.
std::vector<std::string> gpus_for(const script_config& script);

/// The variables that differ between jobs: which GPUs it sees, what Weights & Biases does, and with a `store`, those of
/// `torchrun`.
std::map<std::string, std::string> job_environment(const job_setup& setup, const std::optional<endpoint>& store);

json start_frame(const job_setup& setup, const script_role& role, const std::optional<endpoint>& store);

/// Whether a script that was started for one job has done up to its loop what it would have done for the other.
bool starts_alike(const job_setup& one, const job_setup& other);

}  // namespace troupe
