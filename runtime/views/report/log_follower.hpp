#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "messages/events.hpp"
#include "runtime/core/base/file_system.hpp"
#include "runtime/core/config/secrets.hpp"

namespace troupe {

/// `--verbose`: prints what the trainers append to their logs.
class log_follower {
public:
  /// What the logs of these trials hold already is left out.
  log_follower(path run_directory, const std::vector<trial_id>& earlier, bool sweep, secret_store secrets);

  void on(const event& fact);

private:
  void print_new_lines(trial_id trial);

  path run_;
  bool sweep_;
  secret_store secrets_;
  std::map<trial_id, std::uintmax_t> printed_;
  std::set<trial_id> following_;
  std::mutex mutex_;
  std::condition_variable_any never_;
  std::jthread thread_;
};

}  // namespace troupe
