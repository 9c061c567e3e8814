#include "runtime/worker/libtorch/engine/trial_data.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <thread>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/worker/data/array_watch.hpp"
#include "runtime/worker/data/batch_order.hpp"
#include "runtime/worker/libtorch/engine/answers.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/tasks/libraries.hpp"

namespace troupe {
namespace {

/// For a GPU the memory is pinned, so the host only queues the copy, behind the step before.
class tensor_memory final : public batch_memory {
public:
  explicit tensor_memory(bool pinned) : pinned_{pinned} {}

  float* floats(part which, const shape& sizes) override { return allocate<float>(which, sizes); }
  std::int64_t* integers(part which, const shape& sizes) override { return allocate<std::int64_t>(which, sizes); }

  at::Tensor on(at::Device device, part which) const {
    const at::Tensor& tensor = which == part::inputs ? inputs_ : targets_;
    return tensor.defined() && !device.is_cpu() ? tensor.to(device, /*non_blocking=*/true) : tensor;
  }

private:
  template <class Number>
  Number* allocate(part which, const shape& sizes) {
    at::Tensor& tensor = which == part::inputs ? inputs_ : targets_;
    tensor = at::empty(sizes, at::dtype<Number>().pinned_memory(pinned_));
    return tensor.mutable_data_ptr<Number>();
  }

  bool pinned_;
  at::Tensor inputs_;
  at::Tensor targets_;
};

class file_batches final : public batch_source {
public:
  file_batches(std::shared_ptr<const data_source> source, std::unique_ptr<examples> encoded, std::string head,
               std::string fingerprint)
      : source_{std::move(source)},
        examples_{std::move(encoded)},
        head_{std::move(head)},
        watch_{*source_, std::move(fingerprint)} {}

  batch gather(row_list rows, at::Device device) override {
    tensor_memory memory{device.is_cuda()};
    watch_.check();
    examples_->gather(rows, memory);
    const at::Tensor targets = memory.on(at::kCPU, batch_memory::part::targets);
    const std::any targets_on_host = device.is_cpu() || !targets.defined() ? std::any{} : std::any{targets};
    watch_.check();
    return {memory.on(device, batch_memory::part::inputs), memory.on(device, batch_memory::part::targets),
            std::ssize(rows), head_, targets_on_host};
  }

  std::vector<answer> references(row_list rows, const batch& /*examples*/) override {
    std::vector<answer> targets;
    watch_.check();
    for (const std::int64_t row : rows) targets.push_back({examples_->reference(row), examples_->target_values(row)});
    watch_.check();
    return targets;
  }

private:
  std::shared_ptr<const data_source> source_;
  std::unique_ptr<examples> examples_;
  std::string head_;
  array_watch watch_;
};

class python_batches final : public batch_source {
public:
  python_batches(std::shared_ptr<python_data_set> set, std::string head)
      : set_{std::move(set)}, head_{std::move(head)} {}

  batch gather(row_list rows, at::Device device) override {
    batch examples = set_->gather(rows, device);
    examples.head = head_;
    return examples;
  }

  std::vector<answer> references(row_list /*rows*/, const batch& examples) override {
    return answers_from(set_->references(examples), examples.targets);
  }

private:
  std::shared_ptr<python_data_set> set_;
  std::string head_;
};

/// These were there when the run began. A mount that is away for a moment would fail one trial after another.
void await_files(const data_config& data, const recovery_config& recovery) {
  const instant limit = std::chrono::steady_clock::now() + from_seconds(std::min(30.0, recovery.hang_timeout_secs / 2));
  for (const std::string& file : {data.inputs, data.targets, data.file})
    while (!file.empty() && !real_file_system().exists(file) && std::chrono::steady_clock::now() < limit)
      std::this_thread::sleep_for(std::chrono::milliseconds{100});
}

/// The size, then a checksum of a few items, since reading them all could take as long as an epoch.
data_set_facts sampled_facts(python_data_set& set) {
  constexpr std::int64_t samples = 16;
  std::vector<std::int64_t> rows = first_numbers(std::min(samples, set.rows()));
  for (std::int64_t& row : rows) row = row * set.rows() / std::ssize(rows);
  const auto sample = [&] {
    seed_generators(0, at::kCPU);
    return checksum_of(set.content(set.gather(rows, at::kCPU)));
  };
  const std::string first = sample();
  const bool repeatable = first == sample();
  const std::string outline = fmt::format("{} rows", set.rows());
  return {set.rows(), outline + "/" + (repeatable ? first : "unrepeatable"), outline, repeatable, "", "from Python"};
}

}  // namespace

std::unique_ptr<batch_source> batches_of(std::shared_ptr<const data_source> source, const head_schema& schema,
                                         const task_config& task, std::string head, std::vector<std::string>& notes,
                                         std::string fingerprint) {
  std::unique_ptr<examples> encoded = source->encode(schema, task, notes);
  return std::make_unique<file_batches>(std::move(source), std::move(encoded), std::move(head), std::move(fingerprint));
}

trial_data::trial_data(const trial_config& config, source_cache& cache, data_facts expected)
    : config_{config}, cache_{cache}, expected_{std::move(expected)} {
  cache_.keep_only(config.torch().data, config.torch().task);
}

const trial_data::source& trial_data::load(const std::string& name) {
  const std::string& origin = source_of(config_.torch().data, name);
  if (const auto loaded = sources_.find(origin); loaded != sources_.end()) return loaded->second;
  const data_config& data = config_.torch().data.at(origin);
  source found;
  if (data.python.empty()) {
    if (expected_.contains(origin)) await_files(data, config_.recovery);
    found.file = cache_.get(data, config_.torch().task);
    found.rows = found.file.source->rows();
  } else {
    const input_file must_exist{pinned_copy(data.python.substr(0, data.python.rfind(':')))};
    found.python = python().make_data_set(data.python);
    found.rows = found.python->rows();
    if (found.rows == 0) throw input_error{data.python, "this data set is empty", "return at least one item"};
  }
  if (const auto expected = expected_.find(origin); expected != expected_.end()) {
    const bool rewritten = found.file.source && found.file.stamp != expected->second.stamp;
    if (found.rows != expected->second.file_rows ||
        (rewritten && found.file.source->fingerprint() != expected->second.fingerprint))
      throw input_error{config_key{"data." + origin}, "its content has changed while the run was going on",
                        "restore it, and run the command again"};
  }
  return sources_[origin] = std::move(found);
}

std::vector<std::int64_t> trial_data::rows(const std::string& name) {
  return rows_in_set(config_, name, load(name).rows);
}

data_set_facts trial_data::facts(const std::string& name) {
  const source& found = load(name);
  if (found.python) return sampled_facts(*found.python);
  const std::string fingerprint = found.file.source->fingerprint();
  return {found.rows, fingerprint, fingerprint, true, found.file.stamp, found.file.source->description()};
}

task_schema trial_data::learn_schema() {
  std::map<std::string, std::vector<std::string>> sets_by_head;
  for (const auto& [name, weight] : config_.torch().batching.data)
    sets_by_head[config_.torch().data.at(name).head].push_back(name);
  task_schema schema;
  for (const auto& [head, names] : sets_by_head) {
    std::vector<std::string> files;
    std::ranges::copy_if(names, std::back_inserter(files),
                         [this](const std::string& name) { return !load(name).python; });
    schema[head] = files.empty() ? learn_from_python(names) : learn_from_files(files);
  }
  return schema;
}

head_schema trial_data::learn_from_files(const std::vector<std::string>& names) {
  std::vector<std::vector<std::int64_t>> row_lists;
  row_lists.reserve(names.size());
  std::vector<data_source::training_rows> training;
  for (const std::string& name : names) {
    training.push_back({load(name).file.source.get(), row_lists.emplace_back(rows(name))});
    if (training.back().source->form() != training.front().source->form())
      throw input_error{config_key{"data." + name},
                        fmt::format("it trains the same head as data.{}, in another form", names.front()),
                        "make both tables, or both arrays"};
  }
  return training.front().source->learn(training, config_.torch().task);
}

head_schema trial_data::learn_from_python(const std::vector<std::string>& names) {
  if (config_.torch().task.kind == "python") return {};
  const bool counts_classes = config_.torch().task.kind == "classifier";
  head_schema schema{.targets = counts_classes ? target_form::classes : target_form::numbers};
  for (const std::string& name : names) {
    constexpr std::size_t rows_at_once = 256;
    const std::vector<std::int64_t> all = first_numbers(counts_classes ? load(name).rows : 1);
    for (std::size_t first = 0; first < all.size(); first += rows_at_once) {
      seed_generators(first, at::kCPU);
      const batch examples =
          load(name).python->gather(row_list{all}.subspan(first, std::min(rows_at_once, all.size() - first)), at::kCPU);
      if (!examples.inputs.defined() || !examples.targets.defined())
        throw input_error{config_key{"data." + name},
                          "only a Python task can take items that are not a pair of tensors",
                          "return (inputs, target)"};
      schema.input_shape = examples.inputs.sizes().slice(1).vec();
      schema.outputs = std::max(
          schema.outputs, counts_classes ? examples.targets.max().item<std::int64_t>() + 1 : examples.targets.numel());
    }
  }
  return schema;
}

std::unique_ptr<batch_source> trial_data::batches(const std::string& name, const task_schema& schema,
                                                  std::vector<std::string>& notes) {
  const source& found = load(name);
  const std::string& head = config_.torch().data.at(name).head;
  if (found.python) return std::make_unique<python_batches>(found.python, head);
  const head_schema& learned = schema.at(head);
  if (found.file.source->form() == learned.form) {
    // Where Python supplied the training data, these files are all there is to say what their targets are.
    const bool unlearned = learned.outputs == 0;
    const auto inspected = expected_.find(source_of(config_.torch().data, name));
    if (inspected == expected_.end()) found.file.source->check_values(config_.torch().task, notes);
    return batches_of(found.file.source, unlearned ? learn_from_files({name}) : learned, config_.torch().task, head,
                      notes, inspected == expected_.end() ? "" : inspected->second.fingerprint);
  }
  throw input_error{config_key{"data." + name}, "it is in another form than the training data",
                    "make both tables, or both arrays"};
}

}  // namespace troupe
