#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// The rows of its source that a data set has, in the source's order.
std::vector<std::int64_t> rows_in_set(const trial_config& config, const std::string& name, std::int64_t source_rows);

/// Which rows make up each batch. It is a function of the batch's number, and costs the same for any number.
class batch_order {
public:
  struct choice {
    std::string data_set;
    std::vector<std::int64_t> rows;
  };

  /// `rows` has the rows of each data set in `train.data`.
  batch_order(batching_config train, std::int64_t seed, std::map<std::string, std::vector<std::int64_t>> rows);

  choice at(batch_number batch);

private:
  struct stream {
    std::string name;
    double share = 0;
    std::vector<std::int64_t> rows;
    std::int64_t batches_per_pass = 0;
    std::int64_t shuffled_pass = -1;
    std::vector<std::int64_t> order;
  };

  /// The stream whose turn it is, and how many turns it has had.
  std::pair<std::size_t, std::int64_t> turn(batch_number batch) const;

  batching_config train_;
  std::int64_t seed_;
  std::vector<stream> streams_;
};

}  // namespace troupe
