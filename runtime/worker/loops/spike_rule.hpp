#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "runtime/core/config/supervision_config.hpp"

namespace troupe {

struct spike {
  step_number first_step = 0;
  std::string reason;
};

/// Adds a step's loss to the `recent` ones, and says whether a spike ends with it.
inline std::optional<spike> note_loss(std::vector<score>& recent, score loss, const recovery_config& recovery) {
  const std::int64_t needed = recovery.spike_factor ? recovery.spike_window + recovery.spike_steps : 0;
  recent.push_back(loss);
  recent.erase(recent.begin(), recent.end() - std::min(needed, std::ssize(recent)));
  if (!recovery.spike_factor || std::ssize(recent) < needed) return std::nullopt;

  const auto first_high = recent.end() - recovery.spike_steps;
  const double lowest = std::ranges::min_element(first_high, recent.end(), {}, &score::value)->value;
  std::vector<double> window;
  std::ranges::transform(recent.begin(), first_high, std::back_inserter(window), &score::value);
  const auto upper = window.begin() + (recovery.spike_window / 2);
  std::ranges::nth_element(window, upper);
  const double median =
      window.size() % 2 == 1 ? *upper : std::midpoint(*upper, *std::max_element(window.begin(), upper));
  if (median <= 0 || lowest <= *recovery.spike_factor * median) return std::nullopt;
  return spike{
      first_high->step,
      fmt::format(
          "the loss has spiked to {:.6g}: since step {} it is above spike_factor = {} times its median of {:.6g}",
          loss.value, first_high->step, *recovery.spike_factor, median)};
}

}  // namespace troupe
