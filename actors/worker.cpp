#include "actors/worker.hpp"

#include "actors/behaviour.hpp"
#include "actors/scorer.hpp"
#include "actors/trainer.hpp"
#include "runtime/storage/run_layout.hpp"

namespace troupe {
namespace {

/// A hang is noticed at most one beat late.
duration heartbeat_interval(double hang_timeout_secs) { return from_seconds(std::min(hang_timeout_secs / 8, 5.0)); }

/// All of an inspection happens while it is being made.
class no_more_work final : public job_work {
public:
  bool advance() override { return false; }
  bool finished() const override { return true; }
};

class worker {
public:
  worker(worker_actor::pointer self, worker_services services) : self_{self}, services_{std::move(services)} {}

  void on(const start_job& start, const job_listener_actor& supervisor) {
    if (start.attempt == attempt_) return;
    const report_sink report = [supervisor](const job_report& any) {
      std::visit([&](const auto& message) { caf::anon_send(supervisor, message); }, any);
    };
    begin(start.attempt, start.hang_timeout_secs, supervisor, report);
    services_.compute.post([log_to = services_.log_to, run = path{start.run_directory}, attempt = attempt_] {
      log_to(run / layout::log(attempt.trial, attempt.job));
    });
    const job_tools tools{services_.learning, services_.files, report};
    if (attempt_.job == trainer_job) {
      trainer_ = spawn_trainer(self_->system(), start, tools, thread_, services_.disk);
    } else {
      scorer_ = spawn_scorer(self_->system(), start, tools, thread_);
    }
  }

  void on(const inspect_task& request, const inspection_listener_actor& inspector) {
    begin(request.attempt, request.hang_timeout_secs, inspector, [inspector](const job_report& any) {
      if (const auto* failure = std::get_if<job_failed>(&any)) caf::anon_send(inspector, *failure);
    });
    thread_->start([&learning = services_.learning, request, inspector](job_vitals& /*vitals*/) {
      task_inspected found = learning.inspect(parse_trial_config(request.config));
      found.attempt = request.attempt;
      caf::anon_send(inspector, std::move(found));
      return std::make_unique<no_more_work>();
    });
  }

  void on(const train_until& command) { pass_on(trainer_, command); }
  void on(const roll_back& command) { pass_on(trainer_, command); }
  void on(const save_resume_checkpoint& command) { pass_on(trainer_, command); }
  void on(const checkpoint_saved& command) { pass_on(scorer_, command); }

  void on(const stop_job& command) {
    pass_on(trainer_, command);
    pass_on(scorer_, command);
  }

  void on(const wake_up& /*reminder*/) {
    if (thread_->over()) return;
    if (self_->clock().now() >= next_beat_) {
      if (thread_->alive(services_.process_busy())) self_->send(watchdog_, job_alive{attempt_, thread_->step()});
      next_beat_ = self_->clock().now() + interval_;
    }
    alarm_.set(self_, next_beat_);
  }

private:
  using watchdog_actor = caf::typed_actor<hears<job_alive>>;

  void begin(const attempt_id& attempt, double hang_timeout_secs, watchdog_actor watchdog, report_sink report) {
    attempt_ = attempt;
    watchdog_ = std::move(watchdog);
    trainer_ = nullptr;
    scorer_ = nullptr;
    thread_ = std::make_shared<job_thread>(services_.compute, attempt, std::move(report));
    interval_ = heartbeat_interval(hang_timeout_secs);
    next_beat_ = self_->clock().now() + interval_;
    alarm_.set(self_, next_beat_);
  }

  template <class Job, class Command>
  void pass_on(const Job& job, const Command& command) {
    if (job && command.attempt == attempt_) self_->send(job, command);
  }

  worker_actor::pointer self_;
  worker_services services_;
  attempt_id attempt_;
  watchdog_actor watchdog_;
  trainer_actor trainer_;
  scorer_actor scorer_;
  std::shared_ptr<job_thread> thread_;
  duration interval_{};
  instant next_beat_;
  alarm alarm_;
};

}  // namespace

worker_actor spawn_worker(caf::actor_system& system, worker_services services) {
  return spawn_with_state<worker_actor>(
      system, [services = std::move(services)](auto* self) { return std::make_shared<worker>(self, services); });
}

}  // namespace troupe
