#pragma once

#include <set>

#include "messages/events.hpp"

namespace troupe {

/// A readable line for each event that matters. In a sweep, only a trial's start, troubles and end do.
class event_lines {
public:
  /// With `beside_panel`, what the live panel shows is left out too.
  event_lines(bool sweep, bool beside_panel) : sweep_{sweep}, beside_panel_{beside_panel} {}

  std::optional<std::string> line_for(const event& fact);

private:
  std::string routine(const event& fact);

  bool sweep_;
  bool beside_panel_;
  std::optional<double> started_at_;
  double last_progress_at_ = 0;
  std::set<std::pair<job_id, std::string>> waits_told_;
};

/// "accuracy 0.9012  loss 0.2745".
std::string metrics_text(const metric_map& metrics);
/// "optimizer.learning_rate=0.003 task.dropout=0.2".
std::string params_text(const json_text& params);

}  // namespace troupe
