#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/coordinator/policy/restart_budget.hpp"
#include "runtime/coordinator/trial/replica_crew.hpp"
#include "runtime/coordinator/trial/trial_ledger.hpp"

namespace troupe {

enum class save { no, yes };

/// One job's attempts: hiring a worker, watching it, stopping it (ask, wait, kill), and restarting within a budget.
/// A new attempt starts only once the last one can write nothing more.
class job_life {
public:
  /// While `draining`, one of a script's replicas has let go of its worker, and the others are asked to.
  enum class phase { absent, hiring, loading, working, orphaned, stopping, draining, leaving };

  job_life(const job_id& job, trial_ledger& ledger);

  /// Absent, and not waiting to be restarted.
  bool gone() const { return is(phase::absent) && !restart_at_; }
  const attempt_id& attempt() const { return attempt_; }
  bool is(phase wanted) const { return phase_ == wanted; }
  /// Started, and not yet asked to stop.
  bool active() const { return is(phase::loading) || is(phase::working); }
  const std::optional<std::string>& gave_up() const { return gave_up_; }

  bool misused() const { return misused_; }
  /// Whether its last attempt was given slots that no trainer has.
  bool is_apart() const { return is_apart_; }
  /// Whether a message from `sender` counts. One that does also shows that the job is alive.
  bool hears(const attempt_id& sender, instant now);
  /// Whether a replica's failure or stop counts, though its other messages no longer do.
  bool awaits_replicas(const attempt_id& sender) const;

  void want(instant now);
  void stop(save first, instant now);

  /// These return false if the message is stale. `on_hired` returns true for the last replica alone.
  bool on_hired(const worker_hired& hired, step_number from_step, bool repairs, instant now);
  bool on_gone(const worker_gone& gone, instant now);

  /// Once `on_hired` has returned true.
  void start(training_start from);
  void on_awaited(const worker_awaited& awaited, instant now);
  void on_spawned(const job_spawned& spawned);
  void on_beat(const replica_beat& beat, bool excused, instant now);
  void on_stacks(const job_stacks& news);
  void on_ready();
  void on_step(step_number step) { step_ = step; }
  void on_progress() { budget_.on_progress(); }
  void on_rolled_back() { budget_.on_rolled_back(); }
  void on_failed(const job_failed& failure, instant now);
  void on_stopped(int rank, instant now);

  /// Journalled only if it differs from the last.
  void set_status(job_state state, const std::string& text);

  /// What went wrong no longer counts, because the trial now ends before it.
  void forgive();

  /// The coordinator itself stood still, so silence says nothing about the job.
  void excuse_silence(instant now) { last_heard_ = now; }
  void check_deadline(instant now);
  std::optional<instant> deadline() const;

private:
  void lose(const std::string& reason, const restart_budget::verdict& verdict, instant now);
  void record_loss(const std::string& reason, job_fate fate, const std::string& action);
  void on_lost_peer(const job_failed& failure, instant now);
  std::string why_hung(instant limit) const;
  void hand_back_worker();
  void kill_worker();
  int slots() const;

  const trial_plan& plan_;
  trial_ledger& ledger_;
  attempt_id attempt_;
  phase phase_ = phase::absent;
  restart_budget budget_;
  step_number step_ = 0;
  bool saving_ = false;
  bool awaiting_node_ = false;
  instant last_heard_;
  std::optional<instant> restart_at_;
  std::optional<std::string> gave_up_;
  std::string status_;
  std::string lost_peer_;
  std::map<int, std::vector<process_stack>> stacks_;  // By rank.
  double silent_secs_ = 0;
  bool misused_ = false;
  bool is_apart_ = false;
  std::map<int, events::job_started> unspawned_;  // By rank. A script's start is journalled once its process is known.

  replica_crew crew_;
};

}  // namespace troupe
