// [sweep]: which values each trial gets.
#pragma once

#include "runtime/core/config/reader.hpp"

namespace troupe {

/// One swept key.
struct sweep_axis {
  enum class form { list, uniform, log_uniform, whole };

  std::string key;
  std::string origin;
  form shape = form::list;
  json values;  // The list, or the two ends of the range.

  /// How many values a grid takes from it.
  std::int64_t size() const;
  json at(std::int64_t index) const;
  json draw(std::uint64_t seed) const;
};

struct asha_config {
  step_number min_steps = 1;
  std::int64_t factor = 3;
};

struct sweep_config {
  static constexpr std::int64_t most_trials = 100'000;

  enum class method { grid, random, tpe };

  method search = method::grid;
  int repeats = 1;  // Trials for each point, which is one choice of values. They follow each other.
  int trials = 1;
  std::optional<std::int64_t> max_failed_trials;
  std::optional<double> trial_timeout_secs;
  std::optional<asha_config> asha;
  std::vector<sweep_axis> axes;  // Sorted by key, so that moving a line in the file renumbers no trial.
  json resolved;

  /// Swept key to value. It does not depend on `trials`, so a sweep can be extended.
  /// Under TPE these are random ones, which stand in until the search has chosen.
  json params(trial_id trial, std::int64_t seed) const;
};

/// Looks at [sweep] alone. Throws `input_error`.
sweep_config parse_sweep_config(const config_document& document, key_catalogue* catalogue = nullptr);

}  // namespace troupe
