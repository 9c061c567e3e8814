// What `troupe run` and `troupe fork` are asked for.
#pragma once

#include "runtime/coordinator/startup/earlier_run.hpp"
#include "runtime/coordinator/startup/parent_history.hpp"

namespace troupe {

struct config_arguments {
  std::string file;  // A config or a script.
  std::string module;
  std::vector<std::string> assignments;
  std::vector<std::string> script_arguments;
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
};

}  // namespace troupe
