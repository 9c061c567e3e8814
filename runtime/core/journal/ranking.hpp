#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

inline bool is_clean(trial_outcome outcome) {
  return outcome != trial_outcome::diverged && outcome != trial_outcome::failed;
}

using trial_ends = std::map<trial_id, events::trial_ended>;

/// Best first: trials that ended cleanly before those that did not, then by the objective, then the earlier trial.
inline std::vector<trial_id> ranked(const trial_ends& ends, bool maximise) {
  std::vector<std::tuple<bool, double, trial_id>> standings;
  standings.reserve(ends.size());
  for (const auto& [trial, end] : ends) {
    const double sign = maximise ? -1 : 1;
    standings.emplace_back(!is_clean(end.outcome), end.best ? sign * end.best->value : bounds::infinity, trial);
  }
  std::ranges::sort(standings);
  std::vector<trial_id> order;
  order.reserve(standings.size());
  for (const auto& standing : standings) order.push_back(std::get<trial_id>(standing));
  return order;
}

}  // namespace troupe
