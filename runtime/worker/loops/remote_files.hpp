#pragma once

#include "runtime/platform/network/blob_cache.hpp"
#include "runtime/platform/network/coordinator_link.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// What a node tells its worker.
struct node_membership {
  path join_file;
  std::string session;
  path cache;
  std::int64_t cache_bytes = 0;
  path scratch;  // The worker's own, inside the cache. The node removes it.
};

/// The run's files, as a worker on a node sees them: a checkpoint that it reads is fetched, and what it writes goes
/// straight to the run directory. So the jobs are the same code here as on the coordinator's machine.
class remote_files final : public job_files {
public:
  remote_files(node_membership membership, worker_id worker);

  /// Fetches the job's data and code, and points its config at them.
  void settle_in(job_setup& setup);

  std::unique_ptr<writable_file> open_for_writing(const path& file, std::int64_t keep_bytes) override;
  std::unique_ptr<readable_file> open_for_reading(const path& file) override;

private:
  std::unique_ptr<tls_stream> ask(protocol::purpose wants, step_number step = 0, const std::string& hash = {}) const;
  void fetch(const protocol::file_entry& entry, const path& name);
  path mirror_of(const std::string& name) const;

  node_membership membership_;
  worker_id worker_;
  coordinator_link coordinator_;
  blob_cache cache_;
  attempt_id attempt_;
};

}  // namespace troupe
