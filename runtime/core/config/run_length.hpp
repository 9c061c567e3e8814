// Rows, batches, epochs and steps, as arithmetic that the coordinator and the trainer both do.
#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// Which rows of its source's fixed shuffle a data set gets.
struct row_range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Holdouts take their rows first, in the order of their names, and the source keeps the rest.
/// Throws `input_error` if that leaves the data set empty.
row_range rows_of(const data_configs& data, const std::string& name, std::int64_t source_rows);

/// Throws `input_error` if there is not one batch.
std::int64_t batches_in(const batching_config& batching, const std::string& name, std::int64_t rows);

class run_length {
public:
  run_length(const train_config& train, std::int64_t update_frequency, std::int64_t batches_per_epoch);
  run_length(const trial_config& config, const data_facts& data);

  step_number last_step() const { return last_step_; }
  step_number steps_per_epoch() const { return steps_per_epoch_; }

  /// How many batches the step that starts at `first` takes: fewer where the epoch ends.
  std::int64_t batches_in_step(batch_number first) const;
  /// Counted from 1, after this many batches.
  std::int64_t epoch_after(batch_number batches) const;

private:
  std::int64_t batches_per_epoch_;
  std::int64_t update_frequency_;
  step_number steps_per_epoch_;
  step_number last_step_;
};

}  // namespace troupe
