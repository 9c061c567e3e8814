// The task interface: all that a C++ plugin includes. troupe's built-in tasks and its Python bridge implement it too.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/headeronly/version.h>

#include <any>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace troupe {

/// Raised whenever a change here would break a compiled plugin.
inline constexpr int task_interface_version = 1;

using named_tensors = std::vector<std::pair<std::string, at::Tensor>>;

struct batch {
  at::Tensor inputs;   // On the task's device, rows first.
  at::Tensor targets;  // Undefined in `troupe predict`.
  std::int64_t rows = 0;
  std::string head;  // Empty unless the run is multi-task.
  std::any native;   // A Python data set's batch as Python has it, which may be tuples or dicts of tensors.
};

/// A mean over a batch, and what it is a mean of: a number of examples or of tokens.
struct weighted_mean {
  at::Tensor mean;
  double weight = 0;
};
using batch_metrics = std::map<std::string, weighted_mean>;

struct callback_context {
  int trial = 0;
  std::string job;
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::map<std::string, double> metrics;
  std::string dir;  // For the task's own files. It exists.
};

/// A model, its loss, its metrics and how it decodes. troupe keeps the loop, the optimizer and the checkpoints.
/// Report an error by throwing.
class task {
public:
  virtual ~task() = default;

  /// A tensor may come under several names. Those that do not require a gradient are saved but not trained.
  virtual named_tensors parameters() = 0;
  /// Everything else that is saved and restored. Asked for anew at each save.
  virtual named_tensors buffers() { return {}; }

  virtual void set_training(bool training) = 0;

  /// Called once, before the optimizer sees the parameters.
  virtual void move_to(at::Device device) {
    for (const named_tensors& tensors : {parameters(), buffers()})
      for (const auto& [name, tensor] : tensors) tensor.set_data(tensor.to(device));
  }

  virtual weighted_mean loss(const batch& examples) = 0;

  /// What an evaler reports, `loss` included.
  virtual batch_metrics metrics(const batch& examples) { return {{"loss", loss(examples)}}; }

  /// One string for each row. Where the data has labels, a class's number stands for its label.
  virtual std::vector<std::string> decode(const batch& /*examples*/, std::int64_t /*beam_size*/) {
    throw std::logic_error{"this task does not implement decode"};
  }

  /// After a crash or a rollback, callbacks may see a step again.
  virtual void on_step_end(const callback_context& /*context*/) {}
  virtual void on_eval_end(const callback_context& /*context*/) {}
  /// Without callbacks, a GPU need not wait for each step's loss.
  virtual bool has_callbacks() const { return true; }
};

/// The part of a task that a `torch::nn::Module` already knows.
template <class Module>
class module_task : public task {
public:
  explicit module_task(std::shared_ptr<Module> module) : module_{std::move(module)} {}

  named_tensors parameters() override { return module_->named_parameters().pairs(); }
  named_tensors buffers() override { return module_->named_buffers().pairs(); }
  void set_training(bool training) override { module_->train(training); }

protected:
  Module& module() { return *module_; }

private:
  std::shared_ptr<Module> module_;
};

struct task_options {
  struct head_info {
    std::vector<std::int64_t> input_shape;  // Of one row.
    std::int64_t outputs = 0;               // Classes if the data has labels; else numbers in a row of targets.
  };

  /// [task.params], with nested keys joined by dots: "encoder.width", "sizes.0".
  std::map<std::string, std::variant<bool, double, std::string>> params;
  std::string params_json;
  std::map<std::string, head_info> heads;  // A run with one task has the head "".

  /// T is bool, std::string or a number type.
  template <class T>
  T param(const std::string& key, T fallback) const {
    const auto found = params.find(key);
    if (found == params.end()) return fallback;
    using stored = std::conditional_t<std::is_arithmetic_v<T> && !std::is_same_v<T, bool>, double, T>;
    const auto* value = std::get_if<stored>(&found->second);
    if (value == nullptr) throw std::invalid_argument{"task.params." + key + " has the wrong type"};
    return static_cast<T>(*value);
  }
};

/// What a plugin exports. The first three fields keep their places in every version.
struct plugin_entry {
  int interface_version;
  int torch_major;
  int torch_minor;
  task* (*make)(const task_options& options);
};

}  // namespace troupe

/// Write this once in a plugin. `Task` is constructed from a `const troupe::task_options&`.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define TROUPE_PLUGIN(Task)                                                                    \
  extern "C" __attribute__((visibility("default"))) const troupe::plugin_entry troupe_plugin { \
    troupe::task_interface_version, TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR,                  \
        [](const troupe::task_options& options) -> troupe::task* { return new Task{options}; } \
  }
// NOLINTEND(bugprone-macro-parentheses)
