// The part of a trial's config for a script, which owns its loop, its data and its optimizer.
#pragma once

#include "runtime/core/config/supervision_config.hpp"

namespace troupe {

/// Exactly one of `file` and `module` is set.
struct script_config {
  std::string file;
  std::string module;
  std::string directory;               // The working folder.
  std::vector<std::string> arguments;  // `args`, with `params` filled in or appended.
  std::string python;                  // Empty: the one that troupe was installed into.
  std::map<std::string, std::string> environment;
  std::vector<std::string> preload;
  std::vector<std::string> files;  // What the script reads, for nodes to fetch.
};

script_config read_script_config(const section& root);

}  // namespace troupe
