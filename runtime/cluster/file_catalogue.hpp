#pragma once

#include <mutex>

#include "runtime/cluster/protocol.hpp"
#include "runtime/control/run_plan.hpp"

namespace troupe {

/// What the run has published. It is the only way from anything that a node says to a file that is read.
class file_catalogue {
public:
  /// Hashes the data and the code of every trial.
  explicit file_catalogue(const run_plan& plan);

  const protocol::file_list& manifest() const { return manifest_; }

  /// Throws `storage_error` if the run has no such checkpoint.
  protocol::file_entry publish_checkpoint(trial_id trial, step_number step);

  /// Throws `link_error` if nothing with this hash is published.
  path find(const std::string& hash);

private:
  void publish(const std::string& file, bool for_every_job);

  path run_directory_;
  protocol::file_list manifest_;
  std::map<std::string, path> lasting_;
  std::mutex mutex_;
  std::deque<std::pair<std::string, path>> checkpoints_;  // The latest that were asked for.
};

}  // namespace troupe
