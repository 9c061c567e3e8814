#pragma once

#include <set>

#include "runtime/core/config/document.hpp"

namespace troupe {

/// The values of a run's config that only its owner may see. They are in one private file, and all else that is stored
/// or shown has "(hidden 1)" and so on in their place.
class secret_store {
public:
  /// Empty if the run has no such file, or it is someone else's.
  static secret_store of(file_system& files, const path& run_directory);
  void save(file_system& files, const path& run_directory) const;

  /// Takes in the secrets of a run's resolved config.
  void learn(const json& config);
  /// Whether a job may come to print a secret.
  bool guards_any() const { return !values_.empty() || !never_stored_.empty(); }

  /// Of a config, or of the part of one that stands at `key`.
  json hidden(json value, const std::string& key = "") const;
  /// What is not known stays hidden.
  json revealed(json value) const;
  /// Any text, such as a traceback, without the credentials in it.
  std::string masked(std::string text) const;

private:
  std::string mark_for(const std::string& secret) const;

  std::vector<std::string> values_;
  std::set<std::string> credentials_;   // Those that are masked in any text. A folder's name in `task.env` is not.
  std::set<std::string> never_stored_;  // What "${NAME}" stands for here.
  std::set<std::string> swept_;
};

/// The first key of a config whose value is still hidden.
std::optional<key_path> first_hidden_key(const json& config);

/// A trial's config without what runs it: the variables, the arguments and the hooks.
json without_command(json config);

}  // namespace troupe
