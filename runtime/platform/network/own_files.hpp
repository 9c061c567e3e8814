// The files that the user's code writes in a trial's folders, as a node and the coordinator pass them back and forth.
#pragma once

#include "runtime/platform/network/file_transfer.hpp"

namespace troupe {

/// The regular files alone. Throws `input_error` if there are too many.
protocol::own_files own_files_in(const path& run_directory, trial_id trial);

/// Throws `link_error` unless `name` lies in one of the trial's own folders, with no link on the way.
path own_file(const path& run_directory, trial_id trial, const std::string& name);

/// The coordinator's answer to a request for them, from a worker that has that trial's job.
void serve_own_files(tls_stream& stream, const path& run_directory, const protocol::greeting& request);

}  // namespace troupe
