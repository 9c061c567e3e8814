#pragma once

#include <troupe/task.hpp>

#include "runtime/worker/data/schema.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Its first weights follow from `seed` alone. They are drawn on the CPU, so they are the same for any device.
std::unique_ptr<task> make_task(const task_config& config, const task_schema& schema, std::int64_t seed,
                                at::Device device);

/// The context for a job's callbacks, whose folder this makes if the task has any.
callback_context callback_context_for(const job_setup& setup, const task& model);

/// Checks that a task's loss or metric is one number with a usable weight.
void check_mean(const std::string& name, const weighted_mean& value);

/// The task's predictions, with class numbers turned into labels.
std::vector<std::string> predictions_for(task& model, const batch& examples, const head_schema& schema,
                                         std::int64_t beam_size);

/// A built-in task's numbers are written as JSON numbers. All else is text.
std::string prediction_json(const std::string& text, const task_config& config, const head_schema& schema);

std::string schema_text(const task_schema& schema);
task_schema schema_from_text(const std::string& text);

}  // namespace troupe
