#pragma once

#include "runtime/worker/loops/engine.hpp"

namespace troupe {

struct prediction {
  std::int64_t row = 0;
  std::string reference;  // JSON.
  std::string predicted;  // JSON.
};

struct batch_result {
  std::map<std::string, weighted_sum> metrics;
  std::vector<prediction> predictions;  // From a decoder.
};

/// Scores a checkpoint in one pass over a data set's rows, a batch at a time.
class batched_scoring : public scoring_model {
public:
  explicit batched_scoring(scoring_config config) : scoring_{std::move(config)} {}

  void begin(const checkpoint_reader& checkpoint, writable_file* lines) final;
  scoring_result advance() final;

protected:
  const scoring_config& scoring() const { return scoring_; }

private:
  virtual std::int64_t rows() const = 0;
  virtual void load(const checkpoint_reader& from) = 0;
  virtual batch_result score_rows(std::int64_t first_row, std::int64_t count) = 0;
  /// May add to an evaler's metrics.
  virtual void on_end(metric_map& /*metrics*/) {}

  scoring_config scoring_;
  writable_file* lines_ = nullptr;
  std::int64_t rows_done_ = 0;
  std::map<std::string, weighted_sum> sums_;
};

}  // namespace troupe
