#include "runtime/worker/libtorch/engine/torch_scoring.hpp"

#include <ATen/core/grad_mode.h>

#include "runtime/core/base/random.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/worker/data/tokens.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/engine/model_state.hpp"

namespace troupe {
namespace {

void add(weighted_sum& total, double sum, double weight) {
  total.sum += sum;
  total.weight += weight;
}

void add_absolute_errors(weighted_sum& total, const std::string& reference, const std::string& predicted) {
  const auto numbers = [](const std::string& text) {
    std::vector<double> values;
    for (const std::string& part : split(text.substr(text.starts_with('[') ? 1 : 0), ','))
      values.push_back(std::strtod(part.c_str(), nullptr));
    return values;
  };
  const std::vector<double> wanted = numbers(reference);
  const std::vector<double> got = numbers(predicted);
  for (std::size_t index = 0; index < std::min(wanted.size(), got.size()); ++index)
    add(total, std::abs(wanted[index] - got[index]), 1);
}

/// The decoder's metrics come from the very texts that it writes.
void compare(const task_config& task, const std::string& reference, const std::string& predicted,
             batch_result& result) {
  if (regresses(task)) return add_absolute_errors(result.metrics["mae"], reference, predicted);
  if (task.kind != "seq2seq") add(result.metrics["accuracy"], reference == predicted ? 1 : 0, 1);
  if (classifies(task)) return;
  const auto wanted = tokens_of(reference, task.target_tokens);
  const auto errors = static_cast<double>(edit_distance(wanted, tokens_of(predicted, task.target_tokens)));
  add(result.metrics["token_error_rate"], errors, static_cast<double>(wanted.size()));
  add(result.metrics["sequence_error_rate"], std::min(errors, 1.0), 1);
}

}  // namespace

std::vector<std::string> known_metrics(const task_config& task, bool decodes) {
  if (decodes) {
    batch_result result;
    compare(task, "0", "0", result);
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
  const std::vector<std::string> predicted = predictions_for(*task_, examples, schema, scoring().beam_size);
  const std::vector<std::string> references = source_->references(rows, examples);
  batch_result result;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    compare(task, references.at(index), predicted[index], result);
    result.predictions.push_back({rows[index], prediction_json(references[index], task, schema),
                                  prediction_json(predicted[index], task, schema)});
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
