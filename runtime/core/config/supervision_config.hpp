// The part of a trial's config that means the same under every engine. key_meanings.cpp explains the keys.
#pragma once

#include "runtime/core/config/reader.hpp"

namespace troupe {

struct placement {
  std::string device = "cpu";
  std::int64_t threads = 1;
  std::string node;  // A name or a label. Empty: any.
};

/// "cpu", "cuda" or "cuda:N".
bool is_device(const std::string& device);

struct train_config {
  std::optional<step_number> max_steps;
  std::optional<double> max_epochs;
  step_number log_every = 50;
  bool deterministic = true;
  std::int64_t replicas = 1;
  bool distributed = false;  // A script has `replicas` written, even as 1, and so gets the variables of `torchrun`.
  std::int64_t gpus = 1;     // For each replica.
  placement place;

  int slots() const { return static_cast<int>(replicas * gpus); }
};

struct checkpoint_config {
  std::optional<step_number> every_steps;  // None: as the script says.
  std::vector<step_number> at_steps;
  std::optional<double> every_secs;
  bool in_memory = false;
  std::optional<std::int64_t> keep = 3;  // None: all.
};

/// An evaler or a decoder.
struct scorer_config {
  bool in_trainer = false;
  bool latest_only = false;
  std::int64_t max_backlog = 8;
  double start_delay_secs = 0;
  double throttle_secs = 0;
  placement place;

  bool skips() const { return latest_only || throttle_secs > 0; }
};

/// Of a resolved config.
std::optional<objective_config> objective_in(const json& resolved);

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
  std::optional<double> spike_factor;
  std::int64_t spike_steps = 3;
  std::int64_t spike_window = 100;
  std::int64_t skip_batches = 0;
  double rate_factor = 1;
  std::int64_t max_depth = 1;
  double autopsy_secs = 120;

  /// Whether a rollback may go back past a checkpoint.
  bool reaches_back() const { return spike_factor || max_depth > 1; }
};

struct hook_config {
  std::string on;
  std::vector<std::string> command;
  std::string directory;
  double timeout_secs = 10;
};

struct supervision_config {
  std::int64_t seed = 0;
  train_config train;
  checkpoint_config checkpoint;
  std::map<job_id, scorer_config> scorers;
  std::optional<objective_config> objective;
  std::optional<early_stop_config> early_stop;
  recovery_config recovery;
  std::int64_t keep_latest = 0;
  std::vector<hook_config> hooks;

  /// The trainer first.
  std::vector<job_id> jobs() const;
};

setting replicas_key(const section& train);

/// The tables [evaler.NAME] and [decoder.NAME].
std::vector<std::pair<job_id, section>> scorer_tables(const section& root);

/// What an engine chooses for the keys that all engines have.
struct supervision_defaults {
  std::string device = "cpu";
  std::optional<step_number> every_steps;
  std::optional<double> every_secs;
  std::optional<job_id> judge;          // The evaler whose loss is the objective, if there are several.
  std::optional<std::int64_t> threads;  // For each of the trainer's processes, in place of a share of the cores.
  std::optional<objective_config> objective;
  std::vector<job_id> reporters;
  std::optional<std::int64_t> replicas;  // As many as a script's framework asks for.
  bool can_restore = true;
  bool is_script = false;
  bool scorers_known = true;  // If not, the objective is checked once they are.
};

/// `previous` is the stored config of a run that is being continued.
supervision_config read_supervision(const section& root, const supervision_defaults& defaults, int cores,
                                    const json* previous);

}  // namespace troupe
