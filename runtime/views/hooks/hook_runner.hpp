#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "runtime/core/config/trial_config.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {

/// Runs the [[hook]] commands. Each hook sees its events one at a time and in order; nothing waits for it, and whatever
/// goes wrong with it is only a warning.
class hook_runner {
public:
  hook_runner(const std::vector<hook_config>& hooks, process_table& processes, path log,
              std::function<void(const std::string&)> warn);

  void on(const event& fact);

  /// Waits for the queued events, but no longer than the longest timeout.
  void finish();

private:
  struct hook {
    hook_config config;
    std::deque<std::string> queued;  // The first is running.
    bool warned_of_overflow = false;
    std::string last_failure;
  };

  void start_first(hook& next);
  void on_end(hook& ended, const process_end& end);

  process_table& processes_;
  path log_;
  std::function<void(const std::string&)> warn_;
  std::mutex mutex_;
  std::condition_variable drained_;
  std::vector<hook> hooks_;
};

}  // namespace troupe
