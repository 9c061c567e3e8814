#pragma once

#include <caf/actor_system.hpp>

#include "actors/process_launcher.hpp"
#include "actors/recorder.hpp"
#include "actors/worker_link.hpp"
#include "runtime/coordinator/machine/machine_queue.hpp"
#include "runtime/coordinator/machine/optuna_search.hpp"
#include "runtime/coordinator/startup/run_stages.hpp"

namespace troupe {

/// This process's actor system, children and signals: what `run` and `check` both need.
class coordinator {
public:
  /// Calls `use`, ends every child, and exits with the status that `use` returned or that its exception stands for.
  [[noreturn]] static void host(const std::function<int(coordinator&)>& use);

  inspection_tools tools();

  /// Takes the address now, so that a bad one is refused before the run starts. `run` then takes nodes there.
  void reserve_address(const endpoint& wanted, const path& run_directory);

  /// Has the run take its slots from the machine's queue. Returns how many the pool has. Throws `input_error`.
  int join_queue(const run_plan& plan);

  /// Returns once the run has ended and no worker is left.
  run_finished run(std::shared_ptr<const run_plan> plan, opened_run opened, event_view view);

  process_table& processes() { return processes_; }
  /// The signal that interrupted the run, or zero.
  int stop_signal() const { return stop_signal_; }

private:
  coordinator();
  void on_stop_signal(int number);
  void end_children();
  inspect_one start_workers(const run_plan& plan, int count);
  void take_nodes(const run_plan& plan);

  std::mutex mutex_;
  scheduler_actor scheduler_;
  std::atomic<int> stop_signal_ = 0;
  instant stop_signal_at_;
  linked_system_config config_;
  caf::actor_system system_{config_};
  fork_servers forks_;
  process_table processes_;
  process_launcher launcher_;
  worker_pool_actor pool_;
  std::optional<machine_queue> queue_;
  std::optional<optuna_search> search_;
  descriptor listening_;
  endpoint advertised_;
  thread_executor journal_thread_{"troupe.journal"};
  thread_executor export_thread_{"troupe.export"};
};

}  // namespace troupe
