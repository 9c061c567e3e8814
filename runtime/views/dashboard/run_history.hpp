#pragma once

#include <deque>

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// Values by step, which never double back.
class curve {
public:
  void add(step_number step, double value) {
    rewind(step - 1);
    points_.push_back({step, value});
  }

  void rewind(step_number step) {
    while (!points_.empty() && points_.back().step > step) points_.pop_back();
  }

  /// [steps, values], with neighbours averaged if there are more than `most`. A value that is not finite is null.
  json thinned(std::size_t most) const;

private:
  std::deque<score> points_;
};

/// What one job did when, in Unix seconds.
struct job_lane {
  struct span {
    double start = 0;
    double end = 0;
    std::string kind;  // loading, working or waiting.
    std::string text;
  };

  struct mark {
    double time = 0;
    std::string kind;  // lost, start or rollback.
    std::string text;
  };

  std::deque<span> spans;
  std::deque<mark> marks;
  bool open = false;  // The last span is still going on.

  void begin(double time, std::string kind, std::string text);
  void end(double time);
  void note(double time, std::string kind, std::string text);
};

struct trial_history {
  std::map<std::string, std::map<job_id, curve>> charts;  // By metric, then by job.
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
  double last_time = 0;

  void apply(const event& fact);
};

}  // namespace troupe
