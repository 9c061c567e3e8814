// What `troupe replay` hands to the worker that it becomes.
#pragma once

#include "messages/jobs.hpp"

namespace troupe {

struct replay_options {
  std::optional<step_number> step;
  std::optional<trial_id> trial;
  bool debugs = false;
  int debugged_rank = 0;
  std::string state_file;
};

struct replay_request {
  replay_options options;
  std::string run_directory;
  std::string config;
  script_context script;
  examine_step order;
  step_number recorded_through = 0;  // Later steps have been made again since, with other batches.
};

}  // namespace troupe
