#pragma once

#include "runtime/worker/libtorch/engine/gpu_memory.hpp"
#include "runtime/worker/libtorch/engine/trial_data.hpp"
#include "runtime/worker/libtorch/rules/batched_scoring.hpp"

namespace troupe {

/// Always computes in fp32, so that what it reports is what the exported weights give.
class torch_scoring final : public batched_scoring {
public:
  torch_scoring(job_setup setup, source_cache& cache);

private:
  std::int64_t rows() const override { return std::ssize(rows_); }
  void load(const checkpoint_reader& from) override;
  batch_result score_rows(std::int64_t first_row, std::int64_t count) override;
  void on_end(metric_map& metrics) override;
  void forget_last_checkpoint();
  batch_result decode(row_list rows, const batch& examples);

  job_setup setup_;

  at::Device device_;
  gpu_memory_return memory_return_{device_};
  trial_data data_;
  std::vector<std::int64_t> rows_;
  task_schema schema_;  // From the first checkpoint, so that the training data need not be loaded.
  std::unique_ptr<batch_source> source_;
  std::unique_ptr<task> task_;
  bool has_scored_ = false;
  training_position position_;
};

/// What a job of a built-in task reports. Empty if only the user's task knows.
std::vector<std::string> known_metrics(const task_config& task, bool decodes);

}  // namespace troupe
