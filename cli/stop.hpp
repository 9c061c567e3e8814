#pragma once

#include <csignal>

namespace troupe {

/// What `troupe stop` sends. It stands for a SIGTERM that also cuts a save short, which a batch system's must not.
inline int stop_command_signal() { return SIGRTMIN; }

}  // namespace troupe
