#pragma once

#include <mutex>

#include "actors/worker_pool.hpp"
#include "runtime/net/process_table.hpp"

namespace troupe {

/// Starts each worker as a process on this machine.
class process_launcher final : public worker_launcher {
public:
  process_launcher(caf::actor_system& system, process_table& processes, path program)
      : system_{system}, processes_{processes}, program_{std::move(program)} {}

  void launch(worker_id worker, const worker_pool_actor& pool) override;
  void kill(worker_id worker) override;
  void follow_log(worker_id worker, const std::string& log_file) override;

private:
  struct child {
    process_table::ticket ticket = 0;
    path log;
    std::uintmax_t log_start = 0;
  };

  std::string reason_for(worker_id worker, const process_end& end);

  caf::actor_system& system_;
  process_table& processes_;
  path program_;
  std::mutex mutex_;
  std::map<worker_id, child> children_;
};

}  // namespace troupe
