#include "runtime/worker/libtorch/engine/model.hpp"

#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/tasks/built_in.hpp"
#include "runtime/worker/libtorch/tasks/libraries.hpp"

namespace troupe {
namespace {

std::unique_ptr<task> construct(const task_config& config, const task_schema& schema, std::uint64_t seed,
                                at::Device device) {
  if (!config.built_in())
    const input_file must_exist{pinned_copy(config.kind == "python" ? config.file : config.library)};
  if (config.kind == "python")
    return python().make_task(config.file, config.class_name, config.loss, config.params.text, seed, device);
  seed_generators(seed, device);
  if (config.kind == "plugin") return make_plugin_task(config, schema);
  return config.kind == "seq2seq" ? make_seq2seq(config, schema.begin()->second) : make_feed_forward(config, schema);
}

}  // namespace

std::unique_ptr<task> make_task(const task_config& config, const task_schema& schema, std::int64_t seed,
                                at::Device device) {
  std::unique_ptr<task> model = construct(config, schema, seed_for(seed, random_use::weights, {}), device);
  if (!device.is_cpu() && as_python(*model) == nullptr) {
    const at::NoGradGuard no_grad;
    model->move_to(device);
  }
  return model;
}

callback_context callback_context_for(const job_setup& setup, const task& model) {
  const path folder = setup.run_directory / layout::callbacks(setup.attempt.trial, setup.attempt.job);
  if (model.has_callbacks()) make_directories(real_file_system(), folder);
  return {.trial = setup.attempt.trial, .job = setup.attempt.job.text(), .dir = folder};
}

void check_mean(const std::string& name, const weighted_mean& value) {
  if (!value.mean.defined() || value.mean.numel() != 1)
    throw std::invalid_argument{fmt::format("the task's `{}` must be one number, the mean over the batch", name)};
  if (!at_least(0).admit(value.weight))
    throw std::invalid_argument{
        fmt::format("the task's `{}` has the weight {}, and must have at least 0", name, value.weight)};
}

std::vector<std::string> predictions_for(task& model, const batch& examples, const head_schema& schema,
                                         std::int64_t beam_size) {
  std::vector<std::string> texts = model.decode(examples, beam_size);
  if (std::ssize(texts) != examples.rows)
    throw std::invalid_argument{
        fmt::format("the task's `decode` gave {} strings for {} rows", texts.size(), examples.rows)};
  for (std::string& text : texts) {
    const double number = schema.labels.empty() ? -1 : parse_number(text, '.', false).value_or(-1);
    if (number >= 0 && number < static_cast<double>(schema.labels.size()))
      text = schema.labels[static_cast<std::size_t>(number)];
  }
  return texts;
}

std::string prediction_json(const std::string& text, const task_config& config, const head_schema& schema) {
  // Labels are sorted with numbers first, so the last one shows whether all are numbers.
  const auto is_number = [](const std::string& word) { return parse_number(word, '.', false) && json::accept(word); };
  const bool numeric = config.kind == "regressor" ||
                       (config.kind == "classifier" && (schema.labels.empty() || is_number(schema.labels.back())));
  return numeric && json::accept(text) ? text : to_text(text);
}

std::string schema_text(const task_schema& schema) { return to_text(as_json(schema)); }

task_schema schema_from_text(const std::string& text) { return json_as<task_schema>(json::parse(text)); }

}  // namespace troupe
