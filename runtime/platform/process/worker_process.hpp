// What a worker process does to itself.
#pragma once

#include <functional>
#include <map>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Dies with the coordinator, and leaves the stop signals to it: a batch system sends them to every process of a job.
/// What a task starts has the default handlers again. It forks, so call it before any thread starts. Returns the
/// keeper's lifeline.
descriptor bind_to_coordinator(int coordinator_pid);

/// With glibc's defaults, every step would pay page faults for its activations.
void keep_freed_memory();

/// Of all its threads. 0 if it has gone.
double cpu_seconds(pid_t process);

/// Appends standard output and standard error to `file` from now on.
void log_to(const path& file);

/// Tells slow loading from a hang.
class activity_probe {
public:
  /// Whether they have done more since the last call than a worker's own heartbeats account for.
  bool operator()(const std::vector<pid_t>& processes) { return look(processes, {}); }
  /// The same for this process and those that `find_others` gives.
  bool with_own(const std::function<std::vector<pid_t>()>& find_others);

private:
  struct usage {
    double cpu_seconds = 0;
    std::int64_t bytes = 0;
  };

  static usage usage_of(pid_t process);
  bool look(const std::vector<pid_t>& processes, usage since_last);

  instant looked_at_ = std::chrono::steady_clock::now();
  std::map<pid_t, usage> seen_;
  usage own_;  // As of the last look's end.
};

}  // namespace troupe
