// What a worker starts ends with it, however it ends.
#pragma once

#include <sys/types.h>

#include <vector>

namespace troupe {

/// The processes below `ancestor`, parents before their children, with those that have ended and are not yet reaped.
std::vector<pid_t> descendants_of(pid_t ancestor);

/// From now on, a process below this one that loses its parent becomes this one's child, and so stays in reach.
void adopt_orphans();

/// Kills every process below this one but the child `spared`, and waits a bounded time until they are gone.
void end_descendants(pid_t spared = 0);

/// Asks the keeper of a worker to end it.
inline constexpr int end_worker_signal = 10;  // SIGUSR1

/// Forks, and returns in the child, which is the worker. The parent stays as its keeper: when the worker ends, when
/// `end_worker_signal` comes, or when `owner` dies, it ends all that is below it, and then exits as the worker did. So
/// whoever sees the keeper gone knows that nothing of the worker's can write a file or hold a GPU.
/// Call before any thread starts.
void fork_under_keeper(pid_t owner);

}  // namespace troupe
