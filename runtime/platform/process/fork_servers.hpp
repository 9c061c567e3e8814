#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "runtime/platform/process/fork_frames.hpp"
#include "runtime/platform/process/spawning.hpp"

namespace troupe {

/// A machine's fork servers, one for each environment. A **fork server** is a Python that has imported PyTorch, and
/// gives each job a clean copy of itself at once. Jobs outlive it, and one that has ended is started again when needed.
class fork_servers {
public:
  fork_servers();
  fork_servers(const fork_servers&) = delete;
  fork_servers& operator=(const fork_servers&) = delete;
  ~fork_servers() { end(); }

  /// For a worker's `connect_to_fork_server`.
  descriptor requests() const;
  /// Returns once the servers are gone. Any thread may call it.
  void end();

private:
  struct server {
    enum class phase { importing, serving, leaving };

    frames::interpreter setup;
    pid_t pid = 0;
    frame_socket socket;
    phase is = phase::importing;
    std::vector<frame_socket> waiting;  // The workers' connections, while it imports.
  };

  void serve_requests();
  void take_request();
  /// Throws `job_error` if none can be started.
  server& server_for(const frames::interpreter& setup);
  /// Returns whether it lives on.
  static bool hear(server& one);
  static int kill(const server& one);

  std::pair<descriptor, descriptor> requests_ = socket_pair();  // Our end, and the one that all workers share.
  std::list<server> servers_;                                   // The one that was last asked for comes last.
  std::atomic<bool> is_ending_ = false;
  std::once_flag ended_;
  std::jthread thread_;
};

/// The answer is `server` or `unusable`.
frame_socket connect_to_fork_server(int requests, const frames::interpreter& setup);

}  // namespace troupe
