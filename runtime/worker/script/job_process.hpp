#pragma once

#include <atomic>

#include "runtime/core/base/clock.hpp"
#include "runtime/platform/process/fork_frames.hpp"

namespace troupe {

/// How a worker gets processes, and which ones work for it now. None of them is below the worker.
struct fork_access {
  descriptor requests;  // Of the machine's `fork_servers`.
  descriptor lifeline;  // Of the worker's own keeper, if it has one.
  std::atomic<pid_t> awaited_server = 0;
  std::atomic<pid_t> job_keeper = 0;
  std::atomic<pid_t> job = 0;

  /// Any thread may call this.
  std::vector<pid_t> processes() const;
};

/// A process from the fork server. Its parent is a keeper, which ends it and all that it has started when this object
/// goes, or this process dies.
class job_process {
public:
  /// Waits for the server's imports, but replaces a server that has done nothing for `patience`. Throws `job_error`.
  job_process(fork_access& access, const frames::interpreter& setup, const frames::fork& request,
              std::vector<int> descriptors, duration patience);

  pid_t pid() const { return pid_; }
  /// Readable once the job has ended.
  int socket() const { return connection_.get(); }
  /// Kills the job if need be, and all that it started. Returns how it ended: "was killed by SIGSEGV".
  std::string end();

private:
  std::optional<json> await_server(pid_t server, duration patience);

  fork_access& access_;
  frame_socket connection_;
  pid_t pid_ = 0;
};

}  // namespace troupe
