#pragma once

#include <map>

#include "messages/jobs.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// The user's code as it was when the command began. The command's jobs import it from a copy in the run directory,
/// so the user can go on editing.
class code_snapshot {
public:
  /// Reads the Python files in and below the code's folders, within bounds, since a job may import any of them later.
  explicit code_snapshot(const trial_config& config);

  /// Adds those that the code imports from elsewhere, and returns a fingerprint of the files named.
  std::string add_imported(const std::vector<std::string>& files);

  bool empty() const { return sources_.empty(); }
  /// The deepest folder that holds all the files.
  path root() const;
  /// Where the copy goes, in the run directory. The name follows from the contents.
  std::string folder() const;
  void write(file_system& files, const path& run_directory) const;

private:
  void add(const path& file);

  std::map<path, std::string> sources_;
  std::size_t bytes_ = 0;
};

}  // namespace troupe
