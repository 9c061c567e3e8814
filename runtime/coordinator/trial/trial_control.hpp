// What a supervisor decides. Five classes over one ledger do the deciding, and this one puts them in order.
//
// A message only changes what is known. `decide` then compares what is with what should be. It does not matter how the
// state came about, so continuing a run needs no code of its own.
#pragma once

#include "runtime/coordinator/trial/trial_trainer.hpp"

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
    job_life* job = find_job(report.attempt.job);
    if (job == nullptr) return;
    const attempt_id sender{report.attempt.trial, job->attempt().job, report.attempt.number};
    constexpr bool is_last_word = std::is_same_v<Report, job_failed> || std::is_same_v<Report, job_stopped>;
    if (!job->hears(sender, now) && !(is_last_word && job->awaits_replicas(sender))) return;
    if constexpr (requires { trainer_.on(report, now); }) {
      if (report.attempt.job.trains()) trainer_.on(report, now);
    } else if constexpr (requires { scorers_.on(report, now); }) {
      scorers_.on(report, now);
    } else {
      on_report(report, *job, now);
    }
  }

  void on(const replica_beat& beat, instant now) { trainer_.on_beat(beat, now); }
  void on(const job_stacks& news, instant /*now*/) {
    if (job_life* job = find_job(news.attempt.job)) job->on_stacks(news);
  }
  void on(const worker_awaited& awaited, instant now);
  void on(const worker_hired& hired, instant now);
  void on(const worker_recalled& recall, instant now);
  void on(const worker_gone& gone, instant now);
  void on(const result_accepted& accepted, instant /*now*/) { verdict_.on(accepted); }
  void on(const stop_trial& stop, instant /*now*/) { verdict_.on(stop); }
  void on(const rung_verdict& verdict, instant /*now*/) { verdict_.on(verdict); }
  void on(const export_done& done, instant /*now*/) { artifacts_.on(done); }
  void on(const export_failed& failure, instant /*now*/) { artifacts_.on(failure); }
  void on(const interrupt& /*request*/, instant /*now*/) { interrupted_ = true; }

  /// Call after every message, and at `deadline`.
  decisions decide(instant now);
  std::optional<instant> deadline() const { return deadline_; }
  const trial_config& config() const { return ledger_.config(); }

private:
  job_life* find_job(const job_id& job);
  void on_report(const job_ready& ready, job_life& job, instant now);
  void on_report(const job_alive& alive, job_life& job, instant now) {
    job.on_step(alive.step);
    if (alive.attempt.job.trains()) trainer_.tell_of_step(alive.step, now);
  }
  void on_report(const job_spawned& spawned, job_life& job, instant /*now*/) { job.on_spawned(spawned); }
  void on_report(const phase_reached& reached, job_life& /*job*/, instant /*now*/) {
    if (trainer_.begin_phase(reached)) verdict_.begin_judging();
  }
  void on_report(const job_warning& warning, job_life& job, instant now);
  void on_report(const job_inexact& report, job_life& job, instant now);
  void on_report(const files_used& used, job_life& /*job*/, instant /*now*/) { ledger_.files().used.push_back(used); }
  void on_report(job_failed failure, job_life& job, instant now);
  void on_report(const rendezvous_entry& entry, job_life& /*job*/, instant /*now*/) { ledger_.send(entry); }
  void on_report(const job_stopped& stopped, job_life& job, instant now) { job.on_stopped(stopped.rank, now); }

  void watch_clocks(instant now);
  /// Returns whether it did.
  bool carry_out_stop();
  bool will_finish_script() const;
  void finish_if_idle();
  std::optional<std::string> failure() const;
  std::optional<events::trial_ended> outcome() const;
  void wake_at(std::optional<instant> time) { deadline_ = earlier(deadline_, time); }
  const trial_state& state() const { return ledger_.state(); }

  trial_ledger ledger_;
  trial_verdict verdict_{ledger_};
  trial_artifacts artifacts_{ledger_, verdict_};
  deep_rollback deep_{ledger_, verdict_, artifacts_};
  trial_trainer trainer_{ledger_, verdict_, artifacts_, deep_};
  trial_scorers scorers_;
  std::vector<job_life*> jobs_;  // The trainer first.

  std::optional<instant> timeout_at_;
  std::optional<instant> deadline_;
  bool timed_out_ = false;
  bool interrupted_ = false;
};

}  // namespace troupe
