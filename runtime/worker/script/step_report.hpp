#pragma once

#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/frame_socket.hpp"
#include "runtime/worker/script/script_frames.hpp"

namespace troupe {

/// Throws unless the steps follow `last_made`, and end by `granted`.
inline std::vector<step_outcome> outcomes_in(const frames::steps& report, step_number last_made, step_number granted) {
  constexpr std::size_t most_logged = 4096;
  const std::size_t count = report.next_batches.size();
  std::vector<step_outcome> outcomes;
  if (count == 0) return outcomes;
  const auto fits = [&](const auto& column) { return column.second.size() == count && column.first.size() <= 512; };
  if (report.first != last_made + 1 || last_made + std::ssize(report.next_batches) > granted ||
      report.learning_rates.size() != count || report.digests.size() != count ||
      report.logged.size() > most_logged + 1 || !std::ranges::all_of(report.logged, fits))
    refuse_frame("it reports steps that were not granted");
  for (std::size_t index = 0; index < count; ++index) {
    step_outcome& outcome = outcomes.emplace_back(
        step_outcome{++last_made, report.next_batches[index], report.epoch, report.learning_rates[index]});
    outcome.batch = report.digests[index];
    for (const auto& [name, values] : report.logged) {
      const std::optional<double> value = values[index];
      if (!value) continue;
      if (name == "loss") {
        outcome.loss = *value;
        outcome.weight = 1;
      } else {
        outcome.logged[name] = *value;
      }
    }
  }
  outcomes.back().non_finite = abridged(report.non_finite, 300);
  return outcomes;
}

}  // namespace troupe
