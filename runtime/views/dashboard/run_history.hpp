#pragma once

#include "runtime/views/dashboard/job_lane.hpp"
#include "runtime/views/report/curves.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

struct trial_history {
  trial_curves curves;
  std::map<job_id, job_lane> lanes;
};

struct node_history {
  events::node_joined offer;
  std::string state;
};

/// The journal as the dashboard draws it.
struct run_history {
  run_overview overview;
  std::map<trial_id, trial_history> trials;
  std::map<std::string, node_history> nodes;

  void apply(const event& fact);
};

}  // namespace troupe
