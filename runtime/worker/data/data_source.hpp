// The user's files as batches. A source is the rows of a file as they are; with a schema they become examples.
#pragma once

#include <memory>
#include <span>

#include "runtime/core/config/task_config.hpp"
#include "runtime/worker/data/array.hpp"
#include "runtime/worker/data/schema.hpp"

namespace troupe {

using row_list = std::span<const std::int64_t>;

/// Provides the memory for a batch, so that rows are gathered straight into its tensors.
class batch_memory {
public:
  enum class part { inputs, targets };

  virtual ~batch_memory() = default;
  virtual float* floats(part which, const shape& sizes) = 0;
  virtual std::int64_t* integers(part which, const shape& sizes) = 0;
};

class examples {
public:
  virtual ~examples() = default;
  virtual void gather(row_list rows, batch_memory& batch) const = 0;
  /// The target, as a prediction of it would be written.
  virtual std::string reference(std::int64_t row) const = 0;
  /// Its numbers, in the file's units and precision. Empty if it is a label or a text.
  virtual std::vector<double> target_values(std::int64_t /*row*/) const { return {}; }
};

class data_source {
public:
  struct training_rows {
    const data_source* source;
    row_list rows;
  };

  virtual ~data_source() = default;

  virtual data_form form() const = 0;
  virtual std::int64_t rows() const = 0;
  virtual std::string fingerprint() const = 0;
  virtual std::string description() const = 0;
  /// The parts that are not copied into memory.
  virtual std::vector<const array*> mapped_arrays() const { return {}; }

  /// Looks at the values that loading has not, which may take as long as reading the files. It refuses and notes as
  /// `encode` does.
  virtual void check_values(const task_config& /*task*/, std::vector<std::string>& /*notes*/) const {}

  /// Every one of `training` has this source's form.
  virtual head_schema learn(const std::vector<training_rows>& training, const task_config& task) const = 0;

  /// Throws `input_error` if the rows do not fit the schema, and adds to `notes` what the user should know.
  /// The result refers to this source.
  virtual std::unique_ptr<examples> encode(const head_schema& schema, const task_config& task,
                                           std::vector<std::string>& notes) const = 0;
};

/// These throw `input_error`. Without `targets` or `target`, the source is one to predict from.
std::unique_ptr<data_source> load_arrays(const data_config& data);
std::unique_ptr<data_source> load_table(const data_config& data, const task_config& task);
/// Takes `file`, `decimal`, `columns` and `missing` from `data`. The training data's `missing` is the default.
std::unique_ptr<data_source> load_table_to_predict(const data_config& data, const head_schema& schema);
std::unique_ptr<data_source> load_pairs(const std::string& file, bool with_targets,
                                        const std::vector<std::string>& columns = {});

inline bool classifies(const task_config& task) { return task.kind == "classifier" || task.loss == "cross_entropy"; }
inline bool regresses(const task_config& task) { return task.kind == "regressor" || task.loss == "mse"; }

/// One number, or several as a JSON list.
std::string numbers_text(std::span<const double> numbers, bool single_precision);

}  // namespace troupe
