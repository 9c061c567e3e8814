// What a worker starts ends with it, however it ends.
#pragma once

#include <sys/types.h>

#include <vector>

#include "runtime/core/base/descriptor.hpp"

namespace troupe {

/// The processes below `ancestor`, parents before their children, with those that have ended and are not yet reaped.
std::vector<pid_t> descendants_of(pid_t ancestor);

/// LLVM's OpenMP removes its file in /dev/shm only when its process exits in the ordinary way.
void remove_openmp_mark(pid_t ended);

/// Asks the keeper of a worker to end it.
inline constexpr int end_worker_signal = 10;  // SIGUSR1

/// Forks, and returns in the child, which is the worker. The parent stays as its keeper: when the worker ends, when
/// `end_worker_signal` comes, or when `owner` dies, it ends all that is below it, and then exits as the worker did. So
/// whoever sees the keeper gone knows that nothing of the worker's can write a file or hold a GPU.
/// The keeper also waits for whoever has a copy of the **lifeline**, which this returns: a process that works for the
/// worker without being below it. Call before any thread starts.
descriptor fork_under_keeper(pid_t owner);

}  // namespace troupe
