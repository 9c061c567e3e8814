#pragma once

#include "messages/events.hpp"

namespace troupe {

/// What was recorded for the steps after one no longer counts.
struct voiding {
  step_number after_step = 0;
  bool results_too = false;  // Otherwise only the trainer's progress.

  bool covers(const job_id& job) const { return results_too || job.trains(); }
};

/// Every view asks this, so that they all draw the same curves.
inline std::optional<voiding> voided_by(const event& fact) {
  if (const auto* start = fact.as<events::job_started>(); start != nullptr && start->job.trains() && !start->repairs)
    return voiding{start->step};
  if (const auto* rollback = fact.as<events::rolled_back>()) return voiding{rollback->to_step, rollback->voids};
  if (const auto* stop = fact.as<events::discarded>()) return voiding{stop->after_step, true};
  return std::nullopt;
}

}  // namespace troupe
