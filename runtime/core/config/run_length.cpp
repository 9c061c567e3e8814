#include "runtime/core/config/run_length.hpp"

#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

std::int64_t divided_upwards(std::int64_t total, std::int64_t part) { return (total + part - 1) / part; }

std::int64_t batches_per_epoch(const torch_config& config, const data_facts& data) {
  std::int64_t batches = 0;
  for (const auto& [name, weight] : config.batching.data) {
    const std::int64_t source_rows = data.at(source_of(config.data, name)).file_rows;
    batches += batches_in(config.batching, name, rows_of(config.data, name, source_rows).count);
  }
  return batches;
}

step_number steps_for_epochs(double epochs, step_number steps_per_epoch) {
  const double product = std::min(epochs * static_cast<double>(steps_per_epoch), 1e12);
  // 0.07 * 100 is 7.000000000000001.
  const double steps = std::abs(product - std::round(product)) <= 1e-9 ? std::round(product) : std::ceil(product);
  return std::max<step_number>(1, static_cast<step_number>(steps));
}

}  // namespace

row_range rows_of(const data_configs& data, const std::string& name, std::int64_t source_rows) {
  const std::string& source = source_of(data, name);
  row_range range{.first = 0, .count = source_rows};
  for (const auto& [other, set] : data) {
    if (!set.holdout || set.holdout->from != source) continue;
    const std::int64_t share = std::llround(set.holdout->fraction * static_cast<double>(source_rows));
    const std::int64_t taken = std::min(range.count, std::max<std::int64_t>(1, share));
    if (other == name) {
      range.count = taken;
      break;
    }
    range = {.first = range.first + taken, .count = range.count - taken};
  }
  if (range.count <= 0)
    throw input_error{config_key{"data." + name},
                      fmt::format("no rows are left for it: data.{} has {}", source, source_rows),
                      "add rows, or lower the holdout fractions"};
  return range;
}

std::int64_t batches_in(const batching_config& batching, const std::string& name, std::int64_t rows) {
  if (batching.drop_last && rows < batching.batch_size)
    throw input_error{config_key{"train.drop_last"},
                      fmt::format("data.{} has {} rows, less than one batch of {}", name, rows, batching.batch_size),
                      "lower `batch_size`, or set `drop_last = false`"};
  return batching.drop_last ? rows / batching.batch_size : divided_upwards(rows, batching.batch_size);
}

run_length::run_length(const train_config& train, std::int64_t update_frequency, std::int64_t batches_per_epoch)
    : batches_per_epoch_{batches_per_epoch},
      update_frequency_{update_frequency},
      steps_per_epoch_{divided_upwards(batches_per_epoch, update_frequency)},
      last_step_{train.max_steps.value_or(std::numeric_limits<step_number>::max())} {
  if (train.max_epochs) last_step_ = std::min(last_step_, steps_for_epochs(*train.max_epochs, steps_per_epoch_));
}

run_length::run_length(const trial_config& config, const data_facts& data)
    : run_length{config.train, config.torch().batching.update_frequency, batches_per_epoch(config.torch(), data)} {}

std::int64_t run_length::batches_in_step(batch_number first) const {
  return std::min(update_frequency_, batches_per_epoch_ - (first % batches_per_epoch_));
}

std::int64_t run_length::epoch_after(batch_number batches) const {
  return std::max<std::int64_t>(1, divided_upwards(batches, batches_per_epoch_));
}

}  // namespace troupe
