#pragma once

#include <mutex>

#include "runtime/platform/network/blob_cache.hpp"
#include "runtime/platform/network/coordinator_link.hpp"
#include "runtime/worker/loops/job_files.hpp"
#include "runtime/worker/loops/own_folders.hpp"

namespace troupe {

/// What a node tells its worker.
struct node_membership {
  path join_file;
  std::string session;
  path cache;
  std::int64_t cache_bytes = 0;
  path scratch;              // The worker's own, inside the cache. The node removes it.
  bool fetches_all = false;  // Even the parts of checkpoints that it can see in the run directory.
};

/// The run's files, as a worker on a node sees them: a checkpoint that it reads is fetched, and what it writes goes
/// straight to the run directory.
class remote_files final : public job_files {
public:
  remote_files(node_membership membership, worker_id worker);

  /// Fetches the job's data and code, and points its config at them.
  void prepare_job_files(job_setup& setup) override;
  checkpoint_reader open(const job_setup& job, step_number step) override;
  std::unique_ptr<writable_file> stage(const path& run, const layout::job_output& output) override;
  void before(const job_report& report) override;

private:
  std::unique_ptr<tls_stream> ask(protocol::greeting request) const;
  void fetch(const protocol::file_entry& entry, const path& name);
  void point_at_mirror(torch_config& config, const job_id& job, const protocol::file_list& manifest);
  void point_at_mirror(script_config& script, script_context& context) const;
  std::optional<own_folders> own();
  path mirror_of(const std::string& name) const;

  node_membership membership_;
  worker_id worker_;
  coordinator_link coordinator_;
  blob_cache cache_;
  path run_at_home_;
  int checkpoints_fetched_ = 0;
  std::mutex mutex_;  // For the next.
  std::optional<own_folders> own_;
};

}  // namespace troupe
