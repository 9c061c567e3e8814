#include <csignal>
#include <thread>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

int stop_command(const std::string& directory) {
  using namespace std::chrono_literals;
  const std::optional<int> pid = run_lock::holder(directory);
  if (!pid) {
    print_line(directory + " is not running: it is " +
               std::string{name_of(run_overview::read(directory).run_condition())});
    return exit_done;
  }
  if (*pid == 0) throw std::runtime_error{directory + " is running on another machine; run `troupe stop` there"};
  if (::kill(*pid, SIGTERM) != 0)
    throw std::runtime_error{"cannot signal process " + std::to_string(*pid) + ": " + error_text()};
  // Waiting on the lock itself would hold it for a moment, and turn away a `troupe run` that follows at once.
  const instant deadline = std::chrono::steady_clock::now() + 10min;
  while (run_lock::holder(directory) == pid) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error{directory + " is still saving; `troupe stop` again ends it at once"};
    std::this_thread::sleep_for(20ms);
  }
  print_line(directory + " has stopped; the same `troupe run` command continues it");
  return exit_done;
}

}  // namespace troupe
