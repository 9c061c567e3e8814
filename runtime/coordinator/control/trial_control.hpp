// Everything that a supervisor decides.
//
// A message only changes what is known (trial_control.cpp). `decide` then compares what is with what should be
// (trial_steering.cpp). It does not matter how the state came about, so continuing a run needs no code of its own.
#pragma once

#include "runtime/coordinator/control/job_life.hpp"
#include "runtime/coordinator/policy/evaluation_pace.hpp"
#include "runtime/coordinator/policy/export_rules.hpp"
#include "runtime/core/config/run_length.hpp"

namespace troupe {

class trial_control {
public:
  trial_control(trial_plan plan, trial_state state, instant now);
  trial_control(const trial_control&) = delete;
  trial_control& operator=(const trial_control&) = delete;
  ~trial_control() = default;

  /// Messages from jobs. Those of an older attempt are dropped.
  template <class Report>
    requires requires(Report report) { report.attempt; }
  void on(const Report& report, instant now) {
    if (job_life* job = find_job(report.attempt.job); job != nullptr && job->hears(report.attempt, now))
      on_report(report, *job, now);
  }

  void on(const worker_awaited& awaited, instant now);
  void on(const worker_hired& hired, instant now);
  void on(const worker_gone& gone, instant now);
  void on(const result_accepted& accepted, instant now);
  void on(const stop_trial& stop, instant now);
  void on(const rung_verdict& verdict, instant now);
  void on(const export_done& done, instant now);
  void on(const export_failed& failure, instant now);
  void on(const interrupt& request, instant now);

  /// Call after every message, and at `deadline`.
  decisions decide(instant now);
  std::optional<instant> deadline() const { return deadline_; }

private:
  struct trainer_track {
    step_number saved_step = 0;  // Where this attempt started, was rolled back to, or last saved.
    step_number permitted = -1;
    step_number paused_at = -1;
    std::int64_t last_serial = 0;
    batch_number last_bad_batch = -1;
    std::optional<instant> resume_save_at;
  };

  struct scorer_track {
    job_life life;
    evaluation_pace pace;
    std::optional<step_number> lease;
    bool start_recorded = false;
  };

  // -- trial_control.cpp ----------------------------------------------------------------------------------------------
  job_life* find_job(const std::string& job);
  void on_report(const job_ready& ready, job_life& job, instant now);
  void on_report(const job_alive& alive, job_life& job, instant now);
  void on_report(const training_progress& report, job_life& job, instant now);
  void on_report(const training_paused& paused, job_life& job, instant now);
  void on_report(const checkpoint_written& written, job_life& job, instant now);
  void on_report(const loss_out_of_bounds& bad, job_life& job, instant now);
  void on_report(const eval_started& started, job_life& job, instant now);
  void on_report(const eval_done& done, job_life& job, instant now);
  void on_report(const decode_done& done, job_life& job, instant now);
  void on_report(const job_failed& failure, job_life& job, instant now);
  void on_report(const rendezvous_entry& entry, job_life& job, instant now);
  void on_report(const job_stopped& stopped, job_life& job, instant now);
  bool accept_result(job_life& job, step_number step, const metric_map& metrics, instant now);
  void on_damage(step_number step, const std::string& reason);
  void abort(const std::string& reason);
  std::string halt_reason(const loss_out_of_bounds& bad) const;

  // -- trial_steering.cpp ---------------------------------------------------------------------------------------------
  void watch_clocks(instant now);
  void ask_for_verdict();
  void carry_out_stop();
  bool steer_trainer(instant now);
  void permit_training(std::optional<step_number> repair);
  void steer_scorer(const std::string& job, scorer_track& scorer, bool more_to_come, instant now);
  void steer_exports();
  void remove_expired(bool may_continue);
  void remove_checkpoint(step_number step);
  void remove_export(const std::string& name);
  void finish_if_idle();
  std::optional<events::trial_ended> outcome() const;
  void wake_at(std::optional<instant> time) { deadline_ = earlier(deadline_, time); }

  const trial_state& state() const { return ledger_.state(); }
  step_number end_step() const { return state().stop ? state().stop->after_step : plan_.start.last_step; }
  bool winding_down() const { return interrupted_ || timed_out_; }
  bool verdict_pending() const;
  bool is_complete() const;
  std::optional<std::string> failure() const;
  std::optional<step_number> closed_rung() const;
  step_number judged_through() const;
  export_needs exports() const;
  std::set<step_number> needed_checkpoints() const;
  std::optional<step_number> checkpoint_to_repair() const;
  training_start start_at_or_before(step_number step) const;

  trial_plan plan_;
  trial_ledger ledger_;
  checkpoint_schedule schedule_;
  job_life trainer_;
  trainer_track training_;
  std::map<std::string, scorer_track> scorers_;

  step_number accepted_through_ = 0;
  bool asking_ = false;
  std::optional<events::discarded> stop_;  // Decided, and waiting for the jobs to let go of what it voids.
  std::optional<wanted_export> exporting_;
  std::map<step_number, int> times_damaged_;

  std::optional<instant> timeout_at_;
  std::optional<instant> deadline_;
  bool timed_out_ = false;
  bool interrupted_ = false;
  bool finished_ = false;
};

}  // namespace troupe
