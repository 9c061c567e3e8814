// The subcommands. Each returns its exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/coordinator/control/parent_history.hpp"
#include "runtime/coordinator/inputs/earlier_run.hpp"

namespace troupe {

struct config_arguments {
  std::string file;  // A config or a script.
  std::string module;
  std::vector<std::string> assignments;
  std::vector<std::string> script_arguments;
};

struct run_arguments {
  config_arguments config;
  std::string directory;
  std::optional<int> slots;
  std::vector<std::string> jobs;
  std::string listen;
  bool trust_network = false;
  std::optional<int> dashboard_port;
  bool shares_dashboard = false;
  bool verbose = false;
  on_changes if_changed = on_changes::refuse;
  bool queued = false;
  bool detached = false;
  std::optional<fork_request> fork;
};

struct node_arguments {
  std::string join_file;
  std::optional<int> slots;
  std::string cache;
  double cache_gib = 20;
  std::string name;
  std::vector<std::string> labels;
  double patience_secs = 3600;
};

int run_command(const run_arguments& arguments);
int check_command(const config_arguments& arguments);
int status_command(const std::string& directory, bool as_json, bool with_curves);
int list_command(const std::string& folder, bool as_json);
int compare_command(const std::vector<std::string>& directories, bool as_json);
int dashboard_command(const std::string& directory, int port, bool shared);
int queue_command(bool as_json);
int stop_command(const std::string& directory);
int node_command(const node_arguments& arguments);
int init_command(const std::string& directory, bool script);
int verify_command(const config_arguments& arguments, int steps);

}  // namespace troupe
