#pragma once

#include "runtime/worker/libtorch/engine/trial_data.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Always computes in fp32, so that what it reports is what the exported weights give.
class torch_examiner final : public examiner {
public:
  torch_examiner(job_setup setup, source_cache& cache);

  std::int64_t rows() const override { return std::ssize(rows_); }
  void load(const checkpoint_reader& from) override;
  batch_result examine(std::int64_t first_row, std::int64_t count) override;
  void on_end(step_number step, std::int64_t epoch, const metric_map& metrics) override;

private:
  batch_result decode(row_list rows, const batch& examples);

  job_setup setup_;
  const scorer_config& config_;
  at::Device device_;
  trial_data data_;
  std::vector<std::int64_t> rows_;
  task_schema schema_;  // From the first checkpoint, so that the training data need not be loaded.
  std::unique_ptr<batch_source> source_;
  std::unique_ptr<task> task_;
};

/// What a job of a built-in task reports. Empty if only the user's task knows.
std::vector<std::string> known_metrics(const task_config& task, bool decodes);

}  // namespace troupe
