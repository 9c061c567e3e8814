#pragma once

#include <deque>

#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Gives a worker's worth of engine for each number from 0, and the same one each time.
using engine_supply = std::function<engine&(int)>;

/// All the replicas of a trainer, driven from this process with no supervisor.
class local_crew {
public:
  /// `setup` is rank 0's, with the whole crew in it if there is one.
  local_crew(const engine_supply& engines, const job_setup& setup, bool fresh);

  int size() const { return static_cast<int>(models_.size()); }
  training_model& leader() { return *models_.front(); }

  /// On all at once, since they wait for each other. Throws the failure that the others follow from.
  void each(const std::function<void(training_model&, int rank)>& work);

  void capture();
  const snapshot& captured(int rank) const { return snapshots_.at(static_cast<std::size_t>(rank)); }
  /// Writes what was last captured into the run directory itself.
  void save(const training_position& position);
  void restore(step_number step);

private:
  void on_each_rank(const std::function<void(int)>& work);

  std::deque<job_setup> setups_;
  std::vector<std::unique_ptr<training_model>> models_;
  std::deque<snapshot> snapshots_;
};

}  // namespace troupe
