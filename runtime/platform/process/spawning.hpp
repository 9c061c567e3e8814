#pragma once

#include <map>
#include <optional>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// The descriptor on which a child finds its end of the socket pair.
inline constexpr int channel_descriptor = 3;
/// The one on which a script's worker asks for a fork server.
inline constexpr int fork_requests_descriptor = 4;

struct process_spec {
  std::vector<std::string> command;  // Run without a shell. A bare name is looked up on PATH.
  path directory;                    // Empty: ours.
  path output;                       // Appended to. Empty: our standard error.
  descriptor output_stream;          // In place of `output`.
  descriptor input;                  // None: /dev/null.
  descriptor channel;
  descriptor fork_requests;
  std::optional<duration> timeout;
  std::map<std::string, std::string> environment;  // On top of ours.
  /// It runs the user's code: it has no terminal, and unblocks the stop signals itself once it ignores them. In a
  /// `process_table`, it runs under a keeper.
  bool is_worker = false;
};

/// Starts it in a process group of its own, with no other descriptors than the spec's. Returns an errno.
int spawn_process(const process_spec& spec, pid_t& pid);

/// "was killed by SIGKILL", and the likely cause if there is one.
std::string killed_by(int signal_number);

/// Two connected sockets. Throws `link_error`.
std::pair<descriptor, descriptor> socket_pair();

}  // namespace troupe
