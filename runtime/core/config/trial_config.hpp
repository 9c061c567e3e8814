// One trial's config, checked and with every default filled in. docs/config.md describes the keys.
#pragma once

#include "runtime/core/config/optimizer_config.hpp"
#include "runtime/core/config/reader.hpp"
#include "runtime/core/config/task_config.hpp"

namespace troupe {

struct placement {
  std::string device = "cpu";
  std::int64_t threads = 1;
  std::string node;  // A name or a label. Empty: any.
};

/// "cpu", "cuda" or "cuda:N".
bool is_device(const std::string& device);

struct train_config {
  std::map<std::string, double> data;  // Data set to sampling weight.
  std::optional<step_number> max_steps;
  std::optional<double> max_epochs;
  std::int64_t batch_size = 64;  // Over all replicas.
  std::int64_t update_frequency = 1;
  bool shuffle = true;
  bool drop_last = false;
  step_number log_every = 50;
  std::string precision = "fp32";
  bool deterministic = true;
  std::int64_t replicas = 1;
  placement place;
};

struct checkpoint_config {
  step_number every_steps = 1000;
  std::vector<step_number> at_steps;
  std::optional<double> every_secs;
  std::optional<std::int64_t> keep = 3;  // None: all.
};

/// An evaler or a decoder.
struct scorer_config {
  std::string data;
  bool decodes = false;
  bool latest_only = false;
  std::int64_t batch_size = 256;
  std::int64_t max_backlog = 8;
  std::optional<std::int64_t> max_batches;
  double start_delay_secs = 0;
  double throttle_secs = 0;
  std::int64_t beam_size = 1;
  placement place;

  bool skips() const { return latest_only || throttle_secs > 0; }
};

struct objective_config {
  std::string job;
  std::string metric;
  bool maximise = false;

  /// Whether `value` beats `best` by more than `tolerance`. A non-finite value never does.
  bool gains(double value, std::optional<double> best, double tolerance = 0) const {
    return std::isfinite(value) && (!best || (maximise ? value > *best + tolerance : value < *best - tolerance));
  }
  std::string name() const { return job + "/" + metric; }
};

struct early_stop_config {
  step_number window = 0;
  double tolerance = 0;
  step_number min_steps = 0;
};

struct recovery_config {
  double loss_upper_bound = std::numeric_limits<double>::infinity();
  step_number begin_steps = 0;
  std::int64_t max_trials = 3;
  std::int64_t max_restarts = 10;
  double hang_timeout_secs = 600;
};

struct hook_config {
  std::string on;
  std::vector<std::string> command;
  std::string directory;
  double timeout_secs = 10;
};

struct trial_config {
  std::int64_t seed = 0;
  task_config task;
  data_configs data;
  train_config train;
  optimizer_config optimizer;
  checkpoint_config checkpoint;
  std::map<std::string, scorer_config> scorers;  // By job: "evaler.test".
  std::optional<objective_config> objective;
  std::optional<early_stop_config> early_stop;
  recovery_config recovery;
  std::int64_t keep_latest = 0;
  std::vector<hook_config> hooks;

  json resolved;

  /// The trainer first.
  std::vector<std::string> jobs() const;
};

struct parse_options {
  int cores = 1;                       // To share out among the jobs.
  const json* previous = nullptr;      // The stored config, whose derived values stay.
  key_catalogue* catalogue = nullptr;  // Receives every key that the parser knows.
};

/// Throws one `input_error` with all that is wrong.
trial_config parse_trial_config(const config_document& document, const parse_options& options = {});
/// From a resolved config's text.
trial_config parse_trial_config(std::string_view toml);

}  // namespace troupe
