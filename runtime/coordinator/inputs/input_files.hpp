// Which of the user's files are a run's inputs, and how they are told from other versions of themselves.
#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// No larger file is pinned, unless it is code.
inline constexpr std::int64_t largest_small_file = 1 << 20;
/// Past this much in all, small files are only recorded.
inline constexpr std::int64_t most_pinned_bytes = 32 << 20;
inline constexpr std::size_t most_input_files = 12'000;

/// In Unix nanoseconds. None unless it is a regular file.
std::optional<std::int64_t> last_change_of(const path& file);

/// Whether the run has to leave it alone altogether, because it holds credentials. `home` is the project's folder.
bool is_off_limits(const path& file, const path& home);

/// For a file that is read or imported, given how much is pinned already.
input_kind kind_for(const path& file, const input_records& known);

/// None if it cannot be read.
std::optional<input_record> describe_input(const path& file, input_kind kind);
input_record describe_pinned(input_kind kind, const std::string& content);

/// Writes a pinned file so that nobody can read it who could not read `source`.
void write_pinned(file_system& files, const path& source, const path& target, const std::string& content);

/// The folder of the task's main file. Empty if the task has no code.
path home_of(const trial_config& config);
/// The files of data that the config itself names.
input_records data_sets_of(const trial_config& config);

/// As the user knows it: relative to `home` if it lies near that.
std::string input_name(const path& home, const path& file);

/// The same inputs, for a project that now lies at `home`.
run_inputs moved_to(run_inputs inputs, const path& home);
/// Those that are gone or have other content now. Data sets are left to their own fingerprints.
input_records changed_files(const run_inputs& inputs);

}  // namespace troupe
