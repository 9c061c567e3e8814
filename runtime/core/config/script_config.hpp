// The part of a trial's config for a script, which owns its loop, its data and its optimizer.
#pragma once

#include "runtime/core/config/supervision_config.hpp"

namespace troupe {

/// Exactly one of `file` and `module` is set.
struct script_config {
  std::string file;
  std::string module;
  std::string directory;                           // The working folder.
  std::vector<std::string> arguments;              // `args`, with `params` filled in or appended.
  std::string python;                              // Empty: the one that troupe was installed into.
  std::map<std::string, std::string> environment;  // As it was written.
  std::vector<std::string> false_flags;            // The params that are false, and so are no argument.
  std::optional<std::int64_t> devices;             // The processes that its framework would start.
  std::vector<std::string> preload;
  bool validate_beside = false;    // A framework's validation becomes an evaler.
  std::vector<std::string> files;  // What the script reads, for nodes to fetch.

  /// `environment`, with what each `${NAME}` holds in this process. Throws `job_error` if one is not set.
  std::map<std::string, std::string> variables() const;
  /// Of those, or else of this process.
  std::optional<std::string> variable(const std::string& name) const;
};

script_config read_script_config(const section& root, std::int64_t seed);

}  // namespace troupe
