#pragma once

#include <functional>
#include <map>
#include <memory>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// The descriptor on which a worker finds its end of the socket pair.
inline constexpr int channel_descriptor = 3;

struct process_spec {
  std::vector<std::string> command;  // Run without a shell. A bare name is looked up on PATH.
  path directory;                    // Empty: ours.
  path output;                       // Appended to. Empty: our standard error.
  descriptor output_stream;          // In place of `output`.
  descriptor input;                  // None: /dev/null.
  descriptor channel;
  std::optional<duration> timeout;
  std::map<std::string, std::string> environment;  // On top of ours.
  /// A worker: it unblocks the stop signals itself once it ignores them, and runs under a keeper.
  bool is_worker = false;
};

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

/// For a process that has no table of children. Returns an errno.
int spawn_process(const process_spec& spec, pid_t& pid);

/// "was killed by SIGKILL", and the likely cause if there is one.
std::string killed_by(int signal_number);

/// Two connected sockets. Throws `link_error`.
std::pair<descriptor, descriptor> socket_pair();

}  // namespace troupe
