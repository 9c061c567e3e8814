// The subcommands. Each returns its exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/replay_request.hpp"
#include "runtime/coordinator/startup/run_request.hpp"

namespace troupe {

struct run_arguments : run_request {
  std::optional<int> dashboard_port;
  bool shares_dashboard = false;
  bool verbose = false;
  bool detached = false;
  bool is_in_batch_job = false;
  std::string code_url;  // In a pod, the code that is to be written into the working folder first.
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
int status_command(const std::string& place, bool as_json, bool with_curves);
int list_command(const std::string& place, bool as_json);
int compare_command(const std::vector<std::string>& places, bool as_json);
int dashboard_command(const std::string& place, int port, bool shared);
int pull_command(const std::string& url, const std::string& given_directory, bool only_best);
int queue_command(bool as_json);
int stop_command(const std::string& directory);
int node_command(const node_arguments& arguments);
int init_command(const std::string& directory, bool as_module);
int keys_command(const std::string& word, bool of_libtorch, bool wants_json);
int replay_command(const std::string& place, const replay_options& options);
int stacks_command(const std::string& directory);
int verify_command(const config_arguments& arguments, int steps);

}  // namespace troupe
