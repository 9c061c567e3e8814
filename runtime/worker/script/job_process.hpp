#pragma once

#include "runtime/core/config/script_config.hpp"
#include "runtime/platform/process/frame_socket.hpp"

namespace troupe {

/// What a Python process is started with, and so cannot change afterwards.
struct interpreter_setup {
  std::string python;  // Empty: the one that troupe was installed into.
  std::map<std::string, std::string> environment;
  std::vector<std::string> preload;

  bool operator==(const interpreter_setup&) const = default;
};

/// A Python that has imported PyTorch, and gives each job a clean copy of itself at once. It runs one job at a time.
class fork_server {
public:
  /// Returns while Python is still importing. Throws `job_error`.
  explicit fork_server(interpreter_setup setup);
  fork_server(const fork_server&) = delete;
  fork_server& operator=(const fork_server&) = delete;
  ~fork_server();

  /// Whether it is alive, and was started in this way.
  bool serves(const interpreter_setup& wanted) const;
  /// Readable once the job has ended.
  int socket() const { return socket_.get(); }

  /// Returns the job's process. Throws `job_error`.
  pid_t fork(const std::map<std::string, std::string>& environment, std::span<const int> descriptors);
  /// Kills the job if need be, and all that it started. Returns how it ended: "was killed by SIGSEGV".
  std::string end_job();

private:
  json expect(std::string_view type);

  interpreter_setup setup_;
  std::string program_;
  frame_socket socket_;
  pid_t pid_ = 0;
  pid_t job_ = 0;
  bool started_ = false;
};

}  // namespace troupe
