#pragma once

#include "runtime/core/journal/ranking.hpp"
#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

/// What the journal says about the whole run.
struct run_state {
  std::optional<objective_config> objective;
  std::optional<events::run_started> started;  // The latest start.
  std::optional<json_text> config;
  std::map<trial_id, trial_state> trials;
  std::optional<events::run_ended> ended;

  void apply(const event& fact) {
    if (const auto* start = fact.as<events::run_started>()) {
      started = *start;
      ended.reset();
    } else if (const auto* end = fact.as<events::run_ended>()) {
      ended = *end;
    } else if (const auto* settled = fact.as<events::config_settled>()) {
      config = settled->config;
    } else if (fact.trial) {
      trials[*fact.trial].apply(fact.body, objective);
    }
  }

  trial_ends ends() const {
    trial_ends found;
    for (const auto& [id, trial] : trials)
      if (trial.ended) found.emplace(id, *trial.ended);
    return found;
  }
};

}  // namespace troupe
