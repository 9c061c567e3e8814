#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

inline bool is_clean(trial_outcome outcome) {
  return outcome != trial_outcome::diverged && outcome != trial_outcome::failed;
}

using trial_ends = std::map<trial_id, events::trial_ended>;

/// The trials of one point of a sweep, which differ only in their seeds.
struct trial_group {
  std::vector<trial_id> trials;  // Best first.
  bool clean = true;             // None has diverged or failed.
  std::optional<double> mean;    // Of the best results of those that have not diverged or failed.
  std::optional<double> spread;  // The standard deviation of a sample, so it takes two.
  std::int64_t counted = 0;      // How many the mean is of.
};

/// Best first: clean groups before the others, then by their mean, then the earlier one.
std::vector<trial_group> ranked_groups(const trial_ends& ends, bool maximise, int repeats);

/// The groups' trials, in that order.
std::vector<trial_id> ranked(const trial_ends& ends, bool maximise, int repeats);

}  // namespace troupe
