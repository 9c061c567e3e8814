// What the worker asks of libtroupe-python.so, the only part of troupe that links to Python.
#pragma once

#include <troupe/task.hpp>

#include <functional>
#include <span>

namespace troupe {

class python_data_set {
public:
  virtual ~python_data_set() = default;
  virtual std::int64_t rows() = 0;
  /// `inputs` and `targets` are set only where Python has a plain tensor.
  virtual batch gather(std::span<const std::int64_t> rows, at::Device device) = 0;
  /// One for each row of a batch that `gather` made.
  virtual std::vector<std::string> references(const batch& examples) = 0;
  /// Every tensor and text of such a batch, for a fingerprint.
  virtual std::string content(const batch& examples) = 0;
};

/// Fills `into` with the stored tensor of this name, or if `into` is undefined, a new one on the CPU.
using tensor_reader = std::function<at::Tensor(const std::string& name, const at::Tensor& into)>;
using tensor_shapes = std::map<std::string, std::vector<std::int64_t>>;

/// All that a model holds. The tensors are the live ones, under their names in a checkpoint.
struct model_state {
  named_tensors tensors;
  std::string description;  // Of what is no tensor. Only the model's own kind can read it.
};

struct unmatched_names {
  std::vector<std::string> missing;
  std::vector<std::string> left_over;
};

struct layer_changes {
  bool parameters_replaced = false;       // Since this was last asked.
  std::vector<std::string> other_layers;  // Of another kind than at first.
};

struct unpickled {
  named_tensors tensors;
  std::vector<std::string> other_entries;
};

/// What a Python module can do beyond the interface of plugins.
class python_task : public task {
public:
  /// Makes the module anew, as another process would.
  virtual void rebuild() = 0;
  virtual model_state save() = 0;
  virtual void restore(const std::string& description, const tensor_reader& read) = 0;

  virtual std::vector<std::string> weight_names() = 0;
  /// Through `load_state_dict`.
  virtual unmatched_names load_weights(const tensor_shapes& stored, const tensor_reader& read) = 0;
  /// Reads a file that `torch.save` wrote.
  virtual unpickled unpickle(const std::string& file) = 0;

  /// Throws if a parameter was added, removed or reshaped.
  virtual layer_changes changes() = 0;
  /// Since the module was made.
  virtual std::vector<std::string> changed_globals() = 0;
  /// Warnings about the module as it was made.
  virtual std::vector<std::string> doubts() = 0;
  virtual bool needs_two_rows() = 0;
  virtual bool has_step_callback() const = 0;

  /// Over all the batches that `metrics` has seen since the last call.
  virtual std::map<std::string, double> set_metrics(const std::string& head) = 0;
};

/// Null for a built-in task or a plugin.
inline python_task* as_python(task& model) { return dynamic_cast<python_task*>(&model); }

/// A `troupe.Misuse` comes out as a `job_error`, and any other exception as a `std::runtime_error` with its traceback.
class python_bridge {
public:
  virtual ~python_bridge() = default;

  /// The next job imports the user's modules anew, so nothing in them carries over from the last.
  virtual void forget_user_modules() = 0;
  /// From now on, a source file below `root` is read from the same place below `copy`.
  virtual void pin_code(const std::string& root, const std::string& copy) = 0;
  /// Why TROUPE_PYTHON has no effect, or nothing.
  virtual std::string interpreter_doubt() = 0;
  /// Seeds `random` and NumPy.
  virtual void seed(std::uint64_t seed) = 0;

  /// Every generator is seeded after the import, so the weights do not depend on what was imported before.
  virtual std::unique_ptr<task> make_task(const std::string& file, const std::string& class_name,
                                          const std::string& loss, const std::string& params_json, std::uint64_t seed,
                                          at::Device device) = 0;
  /// `function` is "FILE:NAME".
  virtual std::unique_ptr<python_data_set> make_data_set(const std::string& function) = 0;

  /// The user's files that have been imported.
  virtual std::vector<std::string> code_files() = 0;
  /// Since the job began: the user's files that were read and written, and the packages in use, as JSON.
  virtual std::string inputs_used() = 0;
};

/// The type of the library's `troupe_python_bridge`, which starts the interpreter.
using python_bridge_entry = python_bridge* (*)();

}  // namespace troupe
