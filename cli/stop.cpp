#include "cli/stop.hpp"

#include <thread>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

namespace {

using namespace std::chrono_literals;

/// A job that runs is asked to save first, which a plain `scancel` would give it only a few seconds for.
void stop_batch_job(const std::string& directory, std::optional<active_job> active) {
  const instant deadline = std::chrono::steady_clock::now() + 10min;
  const std::string id = active.value().job.id;
  for (bool is_asked = false; active; active = active_job::of(directory)) {
    if (active->job.waits) {
      slurm::cancel(id);
    } else if (!active->job.is_ending && !std::exchange(is_asked, true)) {
      slurm::signal(id, "USR2");
    }
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error{directory + " is still saving; `scancel " + id + "` ends it at once"};
    std::this_thread::sleep_for(1s);
  }
  print_line(directory + " has stopped, and Slurm job " + id +
             " is cancelled; the same `troupe submit` command continues it");
}

}  // namespace

int stop_command(const std::string& directory) {
  if (const std::optional<active_job> active = active_job::of(directory)) {
    stop_batch_job(directory, active);
    return exit_done;
  }
  const std::optional<run_lock::process> holder = run_lock::holder(directory);
  if (!holder) {
    print_line(directory + " is not running: it is " +
               std::string{name_of(run_overview::read(directory).run_condition())});
    return exit_done;
  }
  if (holder->pid == 0)
    throw std::runtime_error{directory + " is in use by " + holder->text() + "; run `troupe stop` there"};
  if (::kill(holder->pid, stop_command_signal()) != 0)
    throw std::runtime_error{"cannot signal " + holder->text() + ": " + error_text()};
  // Waiting on the lock itself would hold it for a moment, and turn away a `troupe run` that follows at once.
  const instant deadline = std::chrono::steady_clock::now() + 10min;
  // It takes its name off the lock just before it lets go.
  const auto is_still_there = [&](const auto& now) { return now && (now == holder || now->host.empty()); };
  while (is_still_there(run_lock::holder(directory))) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error{directory + " is still saving; `troupe stop` again ends it at once"};
    std::this_thread::sleep_for(20ms);
  }
  print_line(directory + " has stopped; the same `troupe run` command continues it");
  return exit_done;
}

}  // namespace troupe
