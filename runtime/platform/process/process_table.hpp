#pragma once

#include <functional>
#include <memory>

#include "runtime/platform/process/spawning.hpp"

namespace troupe {

struct process_end {
  bool success = false;
  std::string text;  // "was killed by SIGKILL", "exited with status 3".
};

/// The coordinator's children and signals, served by one thread that sleeps until something happens. Each child leads
/// a process group of its own, so Ctrl-C reaches the coordinator alone. Handlers run on that thread.
class process_table {
public:
  using ticket = std::int64_t;

  /// `on_stop_signal` hears SIGINT, SIGTERM and SIGHUP.
  explicit process_table(std::function<void(int)> on_stop_signal);
  process_table(const process_table&) = delete;
  process_table& operator=(const process_table&) = delete;
  ~process_table();

  ticket start(process_spec spec, std::function<void(process_end)> on_end);
  void kill(ticket child);

  /// Kills the workers, or every child, and waits a bounded time for them to be gone. Starts none of them afterwards,
  /// and tells no handler. It may be called from any thread.
  void kill_and_wait(bool workers_only);

private:
  class state;
  std::unique_ptr<state> state_;
};

}  // namespace troupe
