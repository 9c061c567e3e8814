#include <fmt/format.h>

#include <atomic>
#include <csignal>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/platform/network/node_agent.hpp"
#include "runtime/platform/process/gpus.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

path default_cache() {
  if (const char* caches = std::getenv("XDG_CACHE_HOME")) return path{caches} / "troupe";
  const char* home = std::getenv("HOME");
  if (home == nullptr)
    throw input_error{"--dir", "HOME is not set, so there is no default", "name a folder for the cache"};
  return path{home} / ".cache" / "troupe";
}

/// Each node process locks a folder of its own, so one whose lock is free belonged to a node that was killed.
void clear_abandoned(const path& all_scratch) {
  for (const std::string& name : real_file_system().list(all_scratch))
    if (real_file_system().exists(all_scratch / name / run_lock::file_name) && !run_lock::holder(all_scratch / name))
      real_file_system().remove(all_scratch / name);
}

node_options options_for(const node_arguments& arguments) {
  const auto gpus = static_cast<int>(visible_gpus().size());
  node_options options{
      .join_file = std::filesystem::absolute(arguments.join_file),
      .offer = {arguments.name.empty() ? host_name() : arguments.name, arguments.labels,
                arguments.slots.value_or(gpus > 0 ? gpus : available_cores())},
      .instance = random_token(),
      .cache = std::filesystem::absolute(arguments.cache.empty() ? default_cache() : path{arguments.cache}),
      .cache_bytes = static_cast<std::int64_t>(arguments.cache_gib * (1 << 30)),
      .fetches_all = arguments.fetches_all};
  options.scratch = options.cache / "scratch" / options.instance;
  return options;
}

/// Shared with the thread that hears signals.
struct node_state {
  std::atomic<bool> serving = false;
  std::atomic<int> stop_signal = 0;
};

/// The join file is read anew each time, since a continued run may have rewritten it.
int stay_until_over(const node_options& options, process_table& processes, duration patience, node_state& state) {
  instant lost_at = std::chrono::steady_clock::now();
  std::string last_told;
  for (duration pause = 100ms;; pause = std::min<duration>(2 * pause, 2s)) {
    bool joined = false;
    try {
      node_agent agent{options, processes};
      joined = true;
      print_line(fmt::format("joined the run at {} as {}, with {}", agent.coordinator().text(), agent.name(),
                             counted(options.offer.slots, "slot")));
      state.serving = true;
      agent.serve([&] { return state.stop_signal != 0; });
      state.serving = false;
      if (state.stop_signal != 0) return exit_for_signal(state.stop_signal);
      print_line("the run is over");
      return exit_done;
    } catch (const link_error& error) {
      state.serving = false;
      if (state.stop_signal != 0) return exit_for_signal(state.stop_signal);
      if (joined) {
        lost_at = std::chrono::steady_clock::now();
        pause = 100ms;
      }
      if (std::chrono::steady_clock::now() - lost_at >= patience)
        throw link_error{fmt::format("the coordinator could not be reached for {}: {}", time_span(to_seconds(patience)),
                                     error.what())};
      if (last_told != error.what() || joined) print_line(fmt::format("waiting for the coordinator: {}", error.what()));
      last_told = error.what();
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

int node_command(const node_arguments& arguments) {
  const node_options options = options_for(arguments);
  credentials::load(options.join_file);
  clear_abandoned(options.scratch.parent_path());
  // They hold copies of the run's files, whatever the modes of those are.
  for (const path& folder : {options.scratch.parent_path(), options.cache / "blobs"}) {
    make_directories(real_file_system(), folder);
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
  }
  const run_lock lock{options.scratch};
  node_state state;
  std::optional<process_table> processes;
  const auto leave = [&] {
    processes->kill_and_wait(false);
    std::error_code ignored;
    std::filesystem::remove_all(options.scratch, ignored);
  };
  processes.emplace([&](int number) {
    int earlier = 0;
    const bool is_first = state.stop_signal.compare_exchange_strong(earlier, number);
    // A batch system may send SIGTERM several times, and means the same by each.
    if (state.serving && (is_first || number != SIGINT)) {
      if (is_first) print_line("leaving once the trainers here have saved; Ctrl-C now leaves at once");
      return;
    }
    leave();
    exit_on_signal(number);
  });
  int status = exit_failed;
  try {
    status = stay_until_over(options, *processes, from_seconds(arguments.patience_secs), state);
  } catch (const std::exception& error) {
    status = report_error(error);
  }
  leave();
  return status;
}

}  // namespace troupe
