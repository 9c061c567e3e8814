#include "runtime/worker/libtorch/engine/torch_scoring.hpp"

#include <ATen/core/grad_mode.h>

#include "runtime/core/base/random.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/worker/libtorch/engine/answers.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/engine/model_state.hpp"

namespace troupe {

std::vector<std::string> known_metrics(const task_config& task, bool decodes) {
  if (decodes) {
    batch_result result;
    add_decoded_row(task, {}, {}, result.metrics);
    return keys_of(result.metrics);
  }
  if (task.kind == "regressor") return {"loss", "mae", "mse"};
  return task.built_in() ? std::vector<std::string>{"accuracy", "loss"} : std::vector<std::string>{};
}

torch_scoring::torch_scoring(job_setup setup, source_cache& cache)
    : batched_scoring{setup.config.torch().scoring.at(setup.attempt.job)},
      setup_{std::move(setup)},
      device_{prepare_device(setup_.config.scorers.at(setup_.attempt.job).place, setup_.place.slot,
                             setup_.config.train.deterministic, setup_.attempt.job.text() + ".device")},
      data_{setup_.config, cache, setup_.data},
      rows_{data_.rows(scoring().data)} {
  // Starting Python takes a second or two, and its task needs no schema.
  if (setup_.config.torch().task.kind == "python")
    task_ = make_task(setup_.config.torch().task, {}, setup_.config.seed, device_);
}

/// In eval mode, a user's model may have cached or merged anything.
void torch_scoring::forget_last_checkpoint() {
  if (!task_ || setup_.config.torch().task.built_in()) return;
  if (python_task* module = as_python(*task_)) return module->rebuild();
  task_.reset();
}

void torch_scoring::load(const checkpoint_reader& from) {
  if (!source_) {
    std::vector<std::string> notes_already_shown;
    schema_ = schema_from_text(from.index().metadata.at(schema_key));
    source_ = data_.batches(scoring().data, schema_, notes_already_shown);
  }
  if (std::exchange(has_scored_, true)) forget_last_checkpoint();
  if (!task_) task_ = make_task(setup_.config.torch().task, schema_, setup_.config.seed, device_);
  restore_model(*task_, tensors_in(from), description_in(from));
  task_->set_training(false);
  keep_deterministic(setup_, device_);
  position_ = from.position();
}

batch_result torch_scoring::score_rows(std::int64_t first_row, std::int64_t count) try {
  const at::NoGradGuard no_grad;
  seed_generators(seed_for(setup_.config.seed, random_use::scoring, {first_row}), device_);
  const row_list rows = row_list{rows_}.subspan(static_cast<std::size_t>(first_row), static_cast<std::size_t>(count));
  const batch examples = source_->gather(rows, device_);
  if (setup_.attempt.job.decodes()) return decode(rows, examples);
  batch_result result;
  for (const auto& [name, value] : task_->metrics(examples)) {
    check_mean(name, value);
    // The mean of nothing is NaN, and must not spoil the other batches.
    result.metrics[name] = {value.weight == 0 ? 0 : value.mean.item<double>() * value.weight, value.weight};
  }
  return result;
} catch (const std::exception& error) {
  refuse_if_not_deterministic(error, setup_.config);
  throw;
}

batch_result torch_scoring::decode(row_list rows, const batch& examples) {
  const task_config& task = setup_.config.torch().task;
  const head_schema& schema = schema_.at(examples.head);
  const std::vector<answer> predicted = answers_of(*task_, examples, schema, scoring().beam_size);
  const std::vector<answer> references = source_->references(rows, examples);
  const answer_writer as_json_value{task, schema};
  batch_result result;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    add_decoded_row(task, references.at(index), predicted[index], result.metrics);
    result.predictions.push_back({rows[index], as_json_value(references[index]), as_json_value(predicted[index])});
  }
  return result;
}

void torch_scoring::on_end(metric_map& metrics) {
  if (python_task* module = as_python(*task_)) {
    const at::NoGradGuard no_grad;
    for (const auto& [name, value] : module->set_metrics(setup_.config.torch().data.at(scoring().data).head))
      metrics[name] = value;
  }
  if (!task_->has_callbacks()) return;
  callback_context context = callback_context_for(setup_, *task_);
  context.step = position_.step;
  context.epoch = run_length{setup_.config, setup_.data}.epoch_after(position_.next_batch);
  context.metrics = metrics;
  task_->on_eval_end(context);
}

}  // namespace troupe
