#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// The contents of the user's code, and of the small files that it reads, at one moment.
class code_snapshot {
public:
  /// Begins with the folders of the code that the config names.
  explicit code_snapshot(const trial_config& config);

  /// Reads the Python files in and below a folder, within bounds, since a job may import any of them later.
  void add_folder(const path& top);
  /// Returns its content, which is as it was when it was first added. Null if it cannot be read, or holds credentials.
  const std::string* add(const path& file, input_kind kind);
  void forget(const path& file) { sources_.erase(file); }

  bool empty() const { return sources_.empty(); }
  /// The deepest folder that holds all the code.
  path root() const;
  /// Of the names and the contents.
  std::string fingerprint() const;
  void write(file_system& files, const path& copy) const;

private:
  path home_;
  std::map<path, std::string> sources_;
  std::set<path> code_folders_;
  std::set<path> searched_;
  std::size_t bytes_ = 0;
};

}  // namespace troupe
