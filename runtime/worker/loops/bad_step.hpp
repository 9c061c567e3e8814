#pragma once

#include <fmt/format.h>

#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Why this step is bad, or nothing if it is fine.
inline std::optional<std::string> why_bad(const step_outcome& outcome, const recovery_config& recovery) {
  const double loss = outcome.loss;
  if (std::isnan(loss)) return "the loss is nan";
  if (std::isinf(loss)) return fmt::format("the loss is {}", loss);
  if (loss > recovery.loss_upper_bound && outcome.step >= recovery.begin_steps)
    return fmt::format("the loss is {:.6g}, above loss_upper_bound = {}", loss, recovery.loss_upper_bound);
  if (!outcome.gradients_finite) return fmt::format("a gradient is not finite, at a loss of {:.6g}", loss);
  for (const auto& [name, value] : outcome.logged)
    if (name.ends_with("loss") && !std::isfinite(value))
      return fmt::format("{} is {}", name, std::isnan(value) ? "nan" : fmt::to_string(value));
  if (!outcome.non_finite.empty()) return outcome.non_finite + " is not finite";
  return std::nullopt;
}

}  // namespace troupe
