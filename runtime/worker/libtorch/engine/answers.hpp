// Predictions and targets, as a decoder compares them and as it and `troupe predict` write them.
#pragma once

#include <troupe/task.hpp>

#include "runtime/worker/data/decode_metrics.hpp"
#include "runtime/worker/data/schema.hpp"

namespace troupe {

/// The task's prediction for each row.
std::vector<answer> answers_of(task& model, const batch& examples, const head_schema& schema, std::int64_t beam_size);

/// Each text with its row of `values`. Where that tensor is undefined or has other rows, only lists have values.
std::vector<answer> answers_from(std::vector<std::string> texts, const at::Tensor& values);

/// Writes an answer as JSON.
class answer_writer {
public:
  answer_writer(const task_config& config, const head_schema& schema);
  std::string operator()(const answer& written) const;

private:
  const task_config& config_;
  const head_schema& schema_;
  bool as_text_;  // As JSON numbers, 250.1 and 250.10 would be one label again.
};

}  // namespace troupe
