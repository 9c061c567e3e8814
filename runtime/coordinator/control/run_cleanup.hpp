// Removing what a killed or failed run has left lying.
#pragma once

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

void remove_temporary_files(file_system& files, const path& directory, const run_state& state);

/// Deletes temporary files, and the checkpoints, decodes and exports that the journal does not know.
void remove_unjournalled(file_system& files, const path& directory, const run_state& state);

}  // namespace troupe
