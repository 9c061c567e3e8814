// One trial's config, checked and with every default filled in. key_meanings.cpp explains the keys.
#pragma once

#include <variant>

#include "runtime/core/config/script_config.hpp"
#include "runtime/core/config/torch_config.hpp"

namespace troupe {

struct trial_config : supervision_config {
  std::variant<torch_config, script_config> engine_config;
  json resolved;

  engine_kind engine() const { return static_cast<engine_kind>(engine_config.index()); }
  const torch_config& torch() const { return std::get<torch_config>(engine_config); }
  const script_config& script() const { return std::get<script_config>(engine_config); }
};

struct parse_options {
  int cores = 1;                       // To share out among the jobs.
  const json* previous = nullptr;      // The stored config, whose derived values stay.
  key_catalogue* catalogue = nullptr;  // Receives every key that the parser knows.
  /// What a script has said of itself, once it has been inspected. Its evalers need no table in the config.
  std::optional<script_facts> declared;
  std::string omp_threads;  // The command's OMP_NUM_THREADS.
};

/// Throws one `input_error` with all that is wrong.
trial_config parse_trial_config(const config_document& document, const parse_options& options = {});

/// From a resolved config's text.
trial_config parse_trial_config(std::string_view toml);

}  // namespace troupe
