// The subcommands. Each returns its exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/coordinator/startup/run_request.hpp"

namespace troupe {

struct run_arguments : run_request {
  std::optional<int> dashboard_port;
  bool shares_dashboard = false;
  bool verbose = false;
  bool detached = false;
};

struct node_arguments {
  std::string join_file;
  std::optional<int> slots;
  std::string cache;
  double cache_gib = 20;
  bool fetches_all = false;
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
int init_command(const std::string& directory, bool as_module);
int verify_command(const config_arguments& arguments, int steps);

}  // namespace troupe
