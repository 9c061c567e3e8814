// The part of a trial's config for the LibTorch engine, where troupe owns the loop, the data and the optimizer.
#pragma once

#include "runtime/core/config/optimizer_config.hpp"
#include "runtime/core/config/supervision_config.hpp"
#include "runtime/core/config/task_config.hpp"

namespace troupe {

/// The keys of [train] that say how batches are made and computed.
struct batching_config {
  std::map<std::string, double> data;  // Data set to sampling weight.
  std::int64_t batch_size = 64;        // Over all replicas.
  std::int64_t update_frequency = 1;
  bool shuffle = true;
  bool drop_last = false;
  std::string precision = "fp32";
};

/// What an evaler or a decoder runs on.
struct scoring_config {
  std::string data;
  std::int64_t batch_size = 256;
  std::optional<std::int64_t> max_batches;
  std::int64_t beam_size = 1;
};

struct torch_config {
  task_config task;
  data_configs data;
  batching_config batching;
  optimizer_config optimizer;
  std::map<job_id, scoring_config> scoring;
};

torch_config read_torch_config(const section& root);

}  // namespace troupe
