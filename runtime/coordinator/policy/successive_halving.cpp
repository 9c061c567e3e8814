#include "runtime/coordinator/policy/successive_halving.hpp"

namespace troupe {

std::vector<step_number> rungs_below(step_number last_step, const asha_config& asha) {
  std::vector<step_number> rungs;
  for (step_number step = asha.min_steps; step < last_step; step *= asha.factor) rungs.push_back(step);
  return rungs;
}

bool successive_halving::promotes(trial_id trial, score result) {
  const bool finite = std::isfinite(result.value);
  const double cost = maximise_ ? -result.value : result.value;
  const standing entry{finite ? cost : std::numeric_limits<double>::infinity(), trial};
  auto& [leading, trailing] = rungs_[result.step];
  if (!leading.contains(entry) && !trailing.contains(entry)) {
    leading.insert(entry);
    trailing.insert(leading.extract(std::prev(leading.end())));
    if (std::ssize(leading) * factor_ < std::ssize(leading) + std::ssize(trailing))
      leading.insert(trailing.extract(trailing.begin()));
  }
  return finite && leading.contains(entry);
}

}  // namespace troupe
