#include "runtime/core/journal/run_state.hpp"

#include "runtime/core/config/document.hpp"
#include "runtime/core/config/stored_config.hpp"

namespace troupe {

void run_state::take_config(const json& resolved) {
  sweep = resolved.contains("sweep");
  const json* seeds = find_key(resolved, {"sweep", "repeats"});
  repeats = seeds != nullptr && seeds->is_number_integer() ? std::max(1, seeds->get<int>()) : 1;
  const std::optional<objective_config> chosen = objective_in(resolved);
  if (chosen == objective) return;
  objective = chosen;
  for (auto& [id, trial] : trials) trial.rescore(objective);
}

void run_state::apply(const event& fact) {
  if (const auto* start = fact.as<events::run_started>()) {
    if (!started) first_format = start->format;
    started = *start;
    ended.reset();
  } else if (const auto* end = fact.as<events::run_ended>()) {
    ended = *end;
  } else if (const auto* settled = fact.as<events::config_settled>()) {
    const json resolved = upgrade_stored_config(as_json(settled->config), first_format);
    config = {to_text(resolved)};
    take_config(resolved);
    // With another `log_every`, the same step stands for other steps.
    for (auto& [id, trial] : trials) trial.losses.clear();
  } else if (const auto* origin = fact.as<events::forked>()) {
    fork = *origin;
  } else if (const auto* pinned = fact.as<events::inputs_pinned>()) {
    inputs = pinned->inputs;
  } else if (const auto* added = fact.as<events::inputs_added>(); added != nullptr && inputs) {
    inputs->files.insert(added->files.begin(), added->files.end());
    for (const std::string& output : added->outputs) {
      inputs->files.erase(output);
      inputs->outputs.push_back(output);
    }
  } else if (fact.as<events::inputs_changed>() != nullptr) {
    ++times_changed;
  } else if (fact.trial) {
    trials[*fact.trial].apply(fact.body, objective);
    const auto is_further = [&](const auto& other) {
      return other.second.phases.size() > trials.at(*fact.trial).phases.size();
    };
    if (const auto* phase = fact.as<events::phase_began>();
        phase != nullptr && std::ranges::none_of(trials, is_further))
      later_objective = phase->objective;
  }
}

bool run_state::is_over() const {
  return ended &&
         (ended->outcome == run_outcome::completed || (ended->outcome == run_outcome::failed && !ended->aborted));
}

bool run_state::is_exact() const {
  if (started && started->script && !started->script->exact) return true;
  return std::ranges::all_of(trials, [](const auto& trial) { return trial.second.inexact.empty(); });
}

trial_ends run_state::ends() const {
  trial_ends found;
  for (const auto& [id, trial] : trials)
    if (trial.ended) found.emplace(id, *trial.ended);
  return found;
}

}  // namespace troupe
