// What the worker asks of libtroupe-python.so, the only part of troupe that links to Python.
#pragma once

#include <troupe/task.hpp>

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

/// Every Python exception comes out as a `std::runtime_error` that holds its traceback.
class python_bridge {
public:
  virtual ~python_bridge() = default;

  /// The next job imports the user's modules anew, so nothing in them carries over from the last.
  virtual void forget_user_modules() = 0;
  /// Seeds `random` and NumPy.
  virtual void seed(std::uint64_t seed) = 0;

  /// Every generator is seeded after the import, so the weights do not depend on what was imported before.
  virtual std::unique_ptr<task> make_task(const std::string& file, const std::string& class_name,
                                          const std::string& loss, const std::string& params_json,
                                          std::uint64_t seed) = 0;
  /// `function` is "FILE:NAME".
  virtual std::unique_ptr<python_data_set> make_data_set(const std::string& function) = 0;

  /// The user's files that have been imported.
  virtual std::vector<std::string> code_files() = 0;
};

/// The type of the library's `troupe_python_bridge`, which starts the interpreter.
using python_bridge_entry = python_bridge* (*)();

}  // namespace troupe
