// A config as the user wrote it: a tree of values, each of which knows where it came from.
#pragma once

#include "messages/json.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

using key_path = std::vector<std::string>;

/// "optimizer.learning_rate", with quotes where TOML needs them.
std::string key_text(const key_path& key);

/// Null if `tree` has no such key.
const json* find_key(const json& tree, const key_path& key);
const json* find_child(const json& node, const std::string& name);

/// Creates the tables on the way, replacing whatever else is there.
json& make_key(json& tree, const key_path& key);

class config_document {
public:
  /// These throw `input_error`.
  static config_document load(const path& file);
  static config_document parse(std::string_view toml, const path& file);

  /// Applies one `--set KEY=VALUE`. A value that is not TOML is taken as text.
  void assign(std::string_view assignment);

  void set(const key_path& key, json value, std::string origin);
  void erase(const std::string& section) { tree_.erase(section); }
  /// With the same keys, which keep their origins.
  void replace_values(json tree) { tree_ = std::move(tree); }

  const json& tree() const { return tree_; }
  const path& file() const { return file_; }

  /// "config.toml:14" or "--set seed=1". A key that is absent has the origin of the nearest table above it.
  std::string origin(key_path key) const;

private:
  json tree_ = json::object();
  std::map<key_path, std::string> origins_;
  path file_;
};

std::string to_toml(const json& tree);
/// One value, on one line.
std::string toml_value(const json& value);

}  // namespace troupe
