// Removing what a killed or failed run has left lying. Only what troupe wrote goes, and a removal that fails is left
// for the next time.
#pragma once

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// Throws `damaged_file` if the directory holds work that the journal knows nothing of, and that going on would
/// destroy.
void check_journal_is_current(file_system& files, const path& directory, const run_state& state);

void remove_temporary_files(file_system& files, const path& directory, const run_state& state);

/// Deletes temporary files, and the checkpoints, decodes and exports that the journal does not list. A checkpoint that
/// is beyond all that it knows may be the only trace of lines that it has lost. The files of those stay, and are
/// returned.
std::map<trial_id, std::set<std::string>> remove_unjournalled(file_system& files, const path& directory,
                                                              const run_state& state);

}  // namespace troupe
