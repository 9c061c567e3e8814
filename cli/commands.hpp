// The subcommands. Each returns its exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace troupe {

struct config_arguments {
  std::string file;
  std::vector<std::string> assignments;
};

struct run_arguments {
  config_arguments config;
  std::string directory;
  std::optional<int> slots;
  std::vector<std::string> jobs;
};

int run_command(const run_arguments& arguments);
int check_command(const config_arguments& arguments);
int status_command(const std::string& directory, bool as_json);
int stop_command(const std::string& directory);
int init_command(const std::string& directory);

}  // namespace troupe
