#include "runtime/worker/libtorch/engine/torch_engine.hpp"

#include <fmt/format.h>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/engine/first_weights.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/engine/torch_scoring.hpp"
#include "runtime/worker/libtorch/engine/torch_training.hpp"
#include "runtime/worker/libtorch/tasks/libraries.hpp"

namespace troupe {
namespace {

std::int64_t bytes_in(const named_tensors& tensors) {
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.numel() * tensor.element_size();
  return bytes;
}

void inspect_data(const trial_config& config, trial_data& data, const task_schema& schema, task_inspected& found) {
  for (const auto& [name, set] : config.torch().data) {
    data.rows(name);
    if (set.holdout) continue;
    found.data[name] = data.facts(name);
    if (!found.data[name].repeatable)
      found.notes.push_back(
          fmt::format("data.{} draws from a generator that troupe does not seed, so a restart will not be exact; "
                      "use torch's, random's or numpy.random's global one",
                      name));
    data.batches(name, schema, found.notes);
    const head_schema& head = schema.at(set.head);
    if (head.form == data_form::table) found.data[name].shape += ", as inputs f32 " + shape_text(head.input_shape);
    if (head.targets == target_form::classes) found.data[name].shape += fmt::format("; {} classes", head.outputs);
  }
}

std::vector<std::string> lone_row_warnings(const trial_config& config, trial_data& data) {
  const batching_config& batching = config.torch().batching;
  const std::int64_t each = batching.batch_size / config.train.replicas;
  std::vector<std::string> warnings;
  for (const auto& [name, weight] : batching.data)
    if (!batching.drop_last && std::ssize(data.rows(name)) % each == 1)
      warnings.push_back(fmt::format(
          "each epoch of data.{} ends with a batch of one row, which batch norm may refuse; set train.drop_last = true",
          name));
  return warnings;
}

void inspect_model(const trial_config& config, trial_data& data, const task_schema& schema, task_inspected& found) {
  const std::unique_ptr<task> model = make_task(config.torch().task, schema, config.seed, at::kCPU);
  const auto note = std::back_inserter(found.notes);
  if (!config.torch().task.init_from.empty())
    std::ranges::move(load_first_weights(config.torch().task.init_from, *model), note);
  if (python_task* module = as_python(*model)) {
    std::ranges::move(module->doubts(), note);
    if (module->needs_two_rows()) std::ranges::move(lone_row_warnings(config, data), note);
  }
  const named_tensors parameters = model->parameters();
  const optimizer updates{config.torch().optimizer, parameters};
  std::set<const void*> counted;
  for (const auto& [name, tensor] : parameters)
    if (counted.insert(tensor.unsafeGetTensorImpl()).second) found.parameters += tensor.numel();
  found.groups = updates.members();
  found.export_bytes = bytes_in(weights_of(*model));
  named_tensors state = state_of(*model).tensors;
  std::ranges::move(updates.state(), std::back_inserter(state));
  found.checkpoint_bytes = bytes_in(state);
  constexpr std::size_t most_in_a_message = 10'000;
  if (state.size() <= most_in_a_message)
    for (const auto& [name, tensor] : state) found.shapes[name] = tensor.sizes().vec();
}

void inspect_code(const task_config& task, task_inspected& found) {
  std::vector<std::string> files = python_if_started() != nullptr ? python().code_files() : std::vector<std::string>{};
  if (python_if_started() != nullptr && !python().interpreter_doubt().empty())
    found.notes.push_back(python().interpreter_doubt());
  if (task.kind == "plugin") files.push_back(task.library);
  checksum sum;
  for (const std::string& file : files) sum.add(content_fingerprint(pinned_copy(file)));
  if (!files.empty()) found.code_fingerprint = sum.hex();
  found.imported_files = files;
  if (python_if_started() != nullptr) {
    const json used = json::parse(python().inputs_used());
    found.files = json_as<files_used>(used);
    used.at("packages").get_to(found.packages);
  }
  if (task.built_in()) return;
  const path main = task.kind == "python" ? task.file : task.library;
  found.code_files = {main};
  for (const std::string& file : files)
    if (file != main && file.starts_with(main.parent_path().string() + "/")) found.code_files.push_back(file);
}

data_configs training_sources(const trial_config& config) {
  data_configs sources;
  for (const auto& [name, weight] : config.torch().batching.data)
    sources.insert(*config.torch().data.find(source_of(config.torch().data, name)));
  return sources;
}

class torch_engine final : public engine {
public:
  task_inspected inspect(const trial_config& config, const inspection_terms& terms) override {
    const bool all_local = terms.all_local;
    begin_job(terms.script);
    task_inspected found;
    if (all_local) find_device(config.train.place.device, "train.device");
    found.platform = platform_description(at::Device{config.train.place.device});
    for (const auto& [job, scorer] : config.scorers) {
      if (all_local) find_device(scorer.place.device, job.text() + ".device");
      found.metrics[job] = known_metrics(config.torch().task, job.decodes());
    }
    // On the CPU, so that this worker holds no GPU memory when it goes on to another job.
    prepare_device({.device = "cpu", .threads = config.train.place.threads}, 0, true, "");
    trial_data data{config, cache_, {}};
    const task_schema schema = data.learn_schema();
    inspect_data(config, data, schema, found);
    inspect_model(config, data, schema, found);
    inspect_code(config.torch().task, found);
    // This worker trains next, and other workers evaluate.
    cache_.keep_only(training_sources(config), config.torch().task);
    return found;
  }

  std::unique_ptr<training_model> make_training_model(const job_setup& setup, bool fresh) override {
    begin_job(setup.script);
    return std::make_unique<torch_training>(setup, cache_, fresh);
  }

  std::unique_ptr<scoring_model> make_scoring_model(const job_setup& setup) override {
    begin_job(setup.script);
    return std::make_unique<torch_scoring>(setup, cache_);
  }

private:
  static void begin_job(const script_context& code) {
    pin_code(code.code_root, code.code_copy);
    if (python_bridge* bridge = python_if_started()) bridge->forget_user_modules();
  }

  source_cache cache_;
};

}  // namespace

std::unique_ptr<engine> make_torch_engine() { return std::make_unique<torch_engine>(); }

std::vector<std::string> leaks_of(training_model& model) {
  return dynamic_cast<torch_training&>(model).changed_globals();
}

void start_python_early() noexcept { try_to_start_python(); }

std::string torch_version() { return TORCH_VERSION; }

}  // namespace troupe
