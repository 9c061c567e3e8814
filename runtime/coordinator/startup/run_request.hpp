// What `troupe run` and `troupe fork` are asked for.
#pragma once

#include "runtime/coordinator/inputs/code_snapshot.hpp"
#include "runtime/coordinator/startup/earlier_run.hpp"
#include "runtime/coordinator/startup/parent_history.hpp"

namespace troupe {

struct config_arguments {
  std::string file;  // A config or a script.
  std::string module;
  std::vector<std::string> assignments;
  std::vector<std::string> script_arguments;
  std::optional<std::string> text;  // Of the config, as it was when the run was submitted.
};

/// The user's files as they were when the run was submitted.
struct frozen_files {
  std::string root;
  std::string copy;  // In the run directory.
  file_contents contents;
};

struct run_request {
  config_arguments config;
  std::string directory;
  std::optional<int> slots;
  std::vector<std::string> jobs;
  std::string listen;
  bool trust_network = false;
  on_changes if_changed = on_changes::refuse;
  bool queued = false;
  std::optional<fork_request> fork;
  std::optional<frozen_files> frozen;
};

}  // namespace troupe
