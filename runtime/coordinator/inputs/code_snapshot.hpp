#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

using file_contents = std::map<path, std::string>;

/// The contents of the user's code, and of the small files that it reads, at one moment.
class code_snapshot {
public:
  /// Begins with the folders of the code that the config names. What is `frozen` takes the place of what is on disk.
  /// `with_settings` takes the small YAML files and the like in those folders too.
  explicit code_snapshot(const trial_config& config, file_contents frozen = {}, bool with_settings = false);

  /// Reads the Python files in and below a folder, within bounds, since a job may import any of them later.
  void add_folder(const path& top);
  /// Returns its content, which is as it was when it was first added. Null if it cannot be read, or holds credentials.
  const std::string* add(const path& file, input_kind kind);
  void forget(const path& file) { sources_.erase(file); }

  bool is_frozen(const path& file) const { return frozen_.contains(file); }
  const file_contents& contents() const { return sources_; }
  bool empty() const { return sources_.empty(); }
  /// The deepest folder that holds all the code.
  path root() const;
  /// Of the names and the contents.
  std::string fingerprint() const;
  void write(file_system& files, const path& copy) const;

private:
  path home_;
  file_contents frozen_;
  bool with_settings_;
  file_contents sources_;
  std::set<path> code_folders_;
  std::set<path> searched_;
  std::size_t bytes_ = 0;
};

}  // namespace troupe
