// How the jobs see learning. LibTorch is behind this interface, and tests put a script there instead.
#pragma once

#include "messages/jobs.hpp"
#include "runtime/core/config/trial_config.hpp"
#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/worker/loops/rendezvous.hpp"

namespace troupe {

struct job_setup {
  attempt_id attempt;
  trial_config config;
  path run_directory;
  data_facts data;
  seat place;
  std::shared_ptr<rendezvous> meeting;
};

struct step_plan {
  step_number step = 0;  // The one being made.
  std::int64_t epoch = 0;
  batch_number first_batch = 0;
  std::int64_t batches = 0;
  double learning_rate = 0;
};

struct step_outcome {
  double loss = 0;
  double weight = 0;
  bool gradients_finite = true;
};

/// A model with its optimizer and training data.
class learner {
public:
  virtual ~learner() = default;

  virtual void step(const step_plan& plan) = 0;

  /// The outcomes not yet taken, oldest first. Unless `wait`, an accelerator may keep them back rather than stall.
  virtual std::vector<step_outcome> take_outcomes(bool wait) = 0;

  /// Fills the snapshot's index and data, reusing its memory.
  virtual void capture(snapshot& into) = 0;
  virtual void restore(const checkpoint_reader& from) = 0;

  /// For a replica other than rank 0: does what rank 0 does, step by step, until the process is ended.
  virtual void follow(const std::function<void(step_number)>& on_step) = 0;
};

struct weighted_sum {
  double sum = 0;
  double weight = 0;
};

struct prediction {
  std::int64_t row = 0;
  std::string reference;  // JSON.
  std::string predicted;  // JSON.
};

struct batch_result {
  std::map<std::string, weighted_sum> metrics;
  std::vector<prediction> predictions;  // From a decoder.
};

/// A model with the data that an evaler or a decoder runs it on.
class examiner {
public:
  virtual ~examiner() = default;

  virtual std::int64_t rows() const = 0;
  virtual void load(const checkpoint_reader& from) = 0;
  virtual batch_result examine(std::int64_t first_row, std::int64_t count) = 0;
  virtual void on_end(step_number step, std::int64_t epoch, const metric_map& metrics) = 0;
};

/// Lives as long as its worker, and keeps the data that it has loaded.
class engine {
public:
  virtual ~engine() = default;

  /// Unless `all_local`, the config's devices need not be on this machine.
  virtual task_inspected inspect(const trial_config& config, bool all_local) = 0;
  /// Unless `fresh`, a checkpoint is about to be restored.
  virtual std::unique_ptr<learner> make_learner(const job_setup& setup, bool fresh) = 0;
  virtual std::unique_ptr<examiner> make_examiner(const job_setup& setup) = 0;
};

}  // namespace troupe
