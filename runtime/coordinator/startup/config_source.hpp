#pragma once

#include "runtime/coordinator/startup/run_request.hpp"
#include "runtime/core/config/run_config.hpp"

namespace troupe {

/// The config file, or what a bare script is short for, with `--set` and the script's arguments applied. `previous` is
/// the stored config of a run that is being continued.
run_config load_config(const config_arguments& arguments, const std::optional<json>& previous);
/// From `document`, in place of the file that the arguments would name.
run_config load_config(config_document document, const config_arguments& arguments,
                       const std::optional<json>& previous);

/// Before it is checked. A fork's has only what the command itself sets.
config_document written_config(const config_arguments& arguments, bool is_fork);

/// With the config's content as it is now.
config_arguments with_text(config_arguments arguments);

/// What the run directory is called unless the user says.
std::string run_name(const config_arguments& arguments);

/// Throws `input_error` if this installation has no LibTorch.
void require_libtorch(const std::string& who);

}  // namespace troupe
