#pragma once

#include <mutex>

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/platform/network/protocol.hpp"

namespace troupe {

/// What the run has published. It is the only way from anything that a node says to a file that is read.
class file_catalogue {
public:
  /// Hashes the data and the code of every trial.
  explicit file_catalogue(const run_plan& plan);

  /// With the inputs that have been pinned since it was last asked for.
  protocol::file_list manifest();

  /// Throws `storage_error` if the run has no such checkpoint.
  protocol::file_list publish_checkpoint(const attempt_id& reader, const checkpoint_ref& checkpoint);
  /// Saves reading a file that has just been uploaded in order to hash it. This publishes nothing.
  void note_hash(const path& file, const protocol::file_entry& entry);

  /// Throws `link_error` if nothing with this hash is published.
  path find(const std::string& hash);

private:
  struct hashed_file {
    std::string stamp;  // It survives a rename.
    protocol::file_entry entry;
    path published_as;
    std::map<job_id, int> readers;  // With the attempt that asked.
  };

  protocol::file_entry publish_for(const attempt_id& reader, const path& file);
  void remember(hashed_file file);
  void publish(const std::string& file, bool for_every_job);

  path run_directory_;
  path pinned_inputs_;
  protocol::file_list manifest_;
  std::map<std::string, path> lasting_;
  std::mutex mutex_;
  std::deque<hashed_file> checkpoints_;  // The latest first.
};

}  // namespace troupe
