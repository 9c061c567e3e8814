// Where a script's processes stand. Python's faulthandler says so from a signal handler, so no thread has to be free.
#pragma once

#include <sys/types.h>

#include "messages/jobs.hpp"
#include "runtime/core/base/clock.hpp"

namespace troupe {

/// The memory that a script shares with its worker. Its processes append their stacks to it.
inline constexpr const char* control_memory_name = "troupe-control";

/// Of a living script, and of the Python processes below it. Empty if it is no script's process.
std::vector<process_stack> stacks_of(pid_t script, const script_context& code, duration patience);

/// What a script that has crashed has left in that memory after `offset`.
std::vector<process_stack> stack_at_crash(pid_t script, int control_memory, off_t offset, const script_context& code);

}  // namespace troupe
