#include "runtime/worker/libtorch/rules/batched_scoring.hpp"

#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"

namespace troupe {

void batched_scoring::begin(const checkpoint_reader& checkpoint, writable_file* lines) {
  load(checkpoint);
  lines_ = lines;
  rows_done_ = 0;
  sums_.clear();
}

scoring_result batched_scoring::advance() {
  const std::int64_t total =
      scoring_.max_batches ? std::min(rows(), *scoring_.max_batches * scoring_.batch_size) : rows();
  const std::int64_t count = std::min(scoring_.batch_size, total - rows_done_);
  const batch_result result = score_rows(rows_done_, count);
  rows_done_ += count;
  for (const auto& [name, part] : result.metrics) {
    sums_[name].sum += part.sum;
    sums_[name].weight += part.weight;
  }
  std::string lines;
  for (const prediction& row : result.predictions)
    lines += fmt::format("{{\"row\":{},\"reference\":{},\"prediction\":{}}}\n", row.row, row.reference, row.predicted);
  try {
    if (lines_ != nullptr) lines_->append(lines);
  } catch (const storage_error& error) {
    throw storage_error{fmt::format("{} (about {} bytes needed)", error.what(), std::ssize(lines) * total / count)};
  }
  if (rows_done_ < total) return partly_scored{};
  scored whole{.examples = total};
  for (const auto& [name, sum] : sums_) whole.metrics[name] = sum.sum / sum.weight;
  if (lines_ == nullptr) on_end(whole.metrics);
  return whole;
}

}  // namespace troupe
