// One invocation of `troupe run` in one thread: all the real actors, of the coordinator and of the workers, on CAF's
// deterministic scheduler. The engine is a script, the disk is in memory, and the test owns the clock and the order in
// which threads run and messages arrive. Destroying a world is killing its coordinator.
#pragma once

#include "messages/coordination.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/worker/loops/job_thread.hpp"
#include "tests/support/memory_file_system.hpp"
#include "tests/support/scripted_engine.hpp"

namespace troupe::testing {

inline constexpr const char* run_directory = "/run";

inline job_id job_named(std::string_view text) { return job_id::parse(text).value(); }

struct invocation {
  std::string config;
  std::vector<std::string> sets;
  std::vector<std::string> jobs;
  int slots = 1;
  /// Lanes run in random order, and messages come twice and come back stale.
  random_stream* disorder = nullptr;
  /// Off in benchmarks.
  bool keeps_history = true;
  /// The actor of this name throws at its first message.
  std::string throws_in;
};

class world {
public:
  /// Throws as `troupe run` would before it starts. This and `step` throw `internal_error` where the command fails
  /// fast.
  world(memory_file_system& disk, const script& lines, const invocation& command);
  world(const world&) = delete;
  world& operator=(const world&) = delete;
  ~world();

  /// Runs one task and the actors that it wakes. False if nothing can run until time passes.
  bool step();
  /// Jumps to the next timer. False if there is none.
  bool skip_to_timer();
  /// Runs everything that can run, without letting time pass.
  void settle();
  /// Lets time pass, and everything run as it does.
  void pass(duration span);
  /// Lets time pass while nothing runs, as after Ctrl-Z.
  void suspend(duration span);
  /// Throws if `done` does not come true within a bounded number of steps.
  void run_until(const std::function<bool()>& done);
  run_outcome run();

  const std::optional<run_finished>& result() const;
  bool was_already_finished() const;
  const std::vector<std::string>& warnings() const;
  /// What this invocation has journalled.
  const std::vector<event>& journalled() const;
  /// Between supervisors and workers, as `describe` writes them.
  const std::vector<std::string>& messages() const;
  /// Leased checkpoints that were removed.
  const std::vector<std::string>& violations() const;
  int processes_started() const;
  double worker_seconds() const;

  /// Of the workers that have a job now, with their ranks.
  std::vector<std::pair<attempt_id, int>> attempts() const;
  void interrupt();
  void kill(const std::string& job, trial_id trial = 0, int rank = 0);
  void join(const events::node_joined& offer);
  /// As when the node gets SIGTERM. It stays until `lose`.
  void recall(const std::string& node);
  void lose(const std::string& node);
  /// The job's compute thread stands still, in this attempt and in later ones, until `release`.
  void hold(const std::string& job);
  void release(const std::string& job);
  /// The same for the disk thread of the trainer, or of one of its replicas.
  void hold_writes(bool held, std::optional<int> rank = {});
  /// As SIGSTOP does: the worker does nothing more, and no message leaves it.
  void freeze(const std::string& job, trial_id trial = 0, int rank = 0);

  /// As if the job's worker, or its supervisor, had sent it.
  void tell_supervisor(const std::string& job, const job_report& report);
  void tell_worker(const std::string& job, const checkpoint_saved& offer);

private:
  class state;
  std::unique_ptr<state> state_;
};

}  // namespace troupe::testing
