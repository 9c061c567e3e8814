#pragma once

#include "runtime/core/config/trial_config.hpp"
#include "runtime/worker/data/decode_metrics.hpp"
#include "runtime/worker/data/source_cache.hpp"
#include "runtime/worker/libtorch/tasks/python_bridge.hpp"

namespace troupe {

/// Rows as batches of tensors, whether they come from files or from Python.
class batch_source {
public:
  virtual ~batch_source() = default;
  virtual batch gather(row_list rows, at::Device device) = 0;
  /// The targets of what `gather` made of these rows.
  virtual std::vector<answer> references(row_list rows, const batch& examples) = 0;
};

/// Mapped files that are written to must keep the source's `fingerprint`. Without one, they must not be written to.
std::unique_ptr<batch_source> batches_of(std::shared_ptr<const data_source> source, const head_schema& schema,
                                         const task_config& task, std::string head, std::vector<std::string>& notes,
                                         std::string fingerprint = {});

/// A trial's data sets, each loaded when it is first asked for. Throws `input_error`.
class trial_data {
public:
  /// A file whose content differs from `expected` is refused.
  trial_data(const trial_config& config, source_cache& cache, data_facts expected);

  /// Within its source.
  std::vector<std::int64_t> rows(const std::string& name);
  data_set_facts facts(const std::string& source);
  task_schema learn_schema();
  std::unique_ptr<batch_source> batches(const std::string& name, const task_schema& schema,
                                        std::vector<std::string>& notes);

private:
  struct source {
    source_cache::entry file;
    std::shared_ptr<python_data_set> python;
    std::int64_t rows = 0;
  };

  const source& load(const std::string& name);
  head_schema learn_from_files(const std::vector<std::string>& names);
  head_schema learn_from_python(const std::vector<std::string>& names);

  const trial_config& config_;
  source_cache& cache_;
  data_facts expected_;
  std::map<std::string, source> sources_;
};

}  // namespace troupe
