// How the steps of several replicas are judged as one.
#pragma once

#include "messages/replicas.hpp"
#include "runtime/core/config/supervision_config.hpp"

namespace troupe {

/// The same steps, by rank. Each value is the mean over the replicas that logged it.
std::vector<step_outcome> pooled(const std::vector<std::vector<step_outcome>>& by_rank,
                                 const recovery_config& recovery);

/// Finds a replica that keeps the others waiting. They all take equally long for a step, but at some collective of it
/// the slow one has yet to arrive for a larger share of the time than the others.
class slow_replicas {
public:
  struct finding {
    int rank = 0;
    double share = 0;  // Of the time, which the others spend waiting for it.
  };

  explicit slow_replicas(std::size_t replicas) : window_(replicas), streaks_(replicas) {}

  /// Takes some steps. A replica is returned once, when it has been slow in two windows running.
  std::vector<finding> add(const std::vector<dwell_counts>& by_rank, step_number steps);

private:
  std::vector<double> lags() const;

  std::vector<dwell_counts> window_;
  step_number steps_ = 0;
  std::vector<int> streaks_;
};

}  // namespace troupe
