#pragma once

#include "runtime/core/config/sweep_config.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// A whole run's config: one trial, or a sweep of many.
class run_config {
public:
  /// Throws `input_error` if the document, or any swept value, is not valid.
  explicit run_config(config_document document, const parse_options& options = {});

  /// The same config, with what its script has turned out to have. Throws `input_error`.
  run_config with_declared(script_facts facts) const;
  /// The same config, for a script whose framework would start so many processes.
  run_config with_devices(std::int64_t count) const;

  const std::optional<sweep_config>& sweep() const { return sweep_; }
  int trials() const { return sweep_ ? sweep_->trials : 1; }

  /// So many are checked before the run starts. Of a larger sweep each value is, but a bad combination fails its trial
  /// alone.
  int trials_checked() const { return std::min(trials(), 1000); }

  /// Trial 0. Its objective and hooks are those of the run.
  const trial_config& first() const { return first_; }

  json params(trial_id trial) const;
  /// A config of the trial's own, without [sweep].
  trial_config trial(trial_id trial) const { return with(params(trial)); }
  trial_config with(const json& params) const;
  /// Whether a search chooses each trial's values as the run goes on.
  bool searches() const { return sweep_ && sweep_->search == sweep_config::method::tpe; }
  std::int64_t seed() const { return seed_; }

  /// For a sweep, what all trials have in common, and [sweep].
  const json& resolved() const { return resolved_; }

  const config_document& document() const { return document_; }
  /// Those of its engine, whether or not it has them.
  const key_catalogue& keys() const { return keys_; }

private:
  trial_config parsed_with(const json& params, key_catalogue* keys = nullptr) const;
  void check_sweep();

  config_document document_;
  std::optional<json> previous_;
  std::optional<script_facts> declared_;
  int cores_;
  std::string omp_threads_;
  std::optional<sweep_config> sweep_;
  std::int64_t seed_ = 0;
  json first_params_;
  trial_config first_;
  json resolved_;
  key_catalogue keys_;
};

}  // namespace troupe
