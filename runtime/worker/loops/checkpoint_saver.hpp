#pragma once

#include "runtime/core/storage/checkpoint_writer.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// Checks and writes one replica's snapshots. Rank 0's is whole only once each follower has written its share.
class checkpoint_saver {
public:
  checkpoint_saver(const start_job& start, job_tools tools, std::shared_ptr<snapshot> buffer);

  /// For rank 0. Each returns the trainer's answer once the checkpoint is written, or has turned out to be bad.
  std::optional<snapshot_released> begin(const save_checkpoint& request);
  std::optional<snapshot_released> add(const share_written& share);
  step_number step() const { return request_.step; }

  /// For a follower.
  share_written write_own_share(const write_share& order);

private:
  checkpoint_sink sink_for(step_number step, std::int64_t save) const;
  std::optional<snapshot_released> finish_if_whole();

  attempt_id attempt_;
  int rank_;
  std::size_t replicas_;
  path run_;
  job_tools tools_;
  std::shared_ptr<snapshot> buffer_;
  save_checkpoint request_;
  std::map<int, share_written> shares_;  // Of the checkpoint that is under way.
};

}  // namespace troupe
