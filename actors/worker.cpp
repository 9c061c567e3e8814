#include "actors/worker.hpp"

#include "actors/behaviour.hpp"
#include "actors/follower.hpp"
#include "actors/scorer.hpp"
#include "actors/trainer.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

/// A hang is noticed at most one beat late.
duration heartbeat_interval(double hang_timeout_secs) { return from_seconds(std::min(hang_timeout_secs / 8, 5.0)); }

/// For a job that does all of its work while it is being made.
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
    const report_sink report = [supervisor, &files = services_.files, rank = start.place.rank,
                                in_crew = !start.crew.empty()](job_report any) {
      files.before(any);
      if (sign_report(any, rank, in_crew))
        std::visit([&](const auto& message) { caf::anon_send(supervisor, message); }, any);
    };
    begin(start.attempt, start.hang_timeout_secs, supervisor, report);
    report_ = report;
    is_in_crew_ = !start.crew.empty();
    code_ = start.script;
    meeting_ = std::make_shared<rendezvous>(
        [report, attempt = attempt_](const std::string& key, const rendezvous::bytes& value) {
          report(rendezvous_entry{attempt, key, value});
        });
    const auto wake = [thread = std::weak_ptr{thread_}] {
      if (const auto job = thread.lock()) job->command([](job_work& /*work*/) {});
    };
    const job_tools tools{services_.learning, services_.files, report, meeting_, wake, held_};
    if (start.place.rank > 0 && !start.crew.empty()) {
      follower_ = spawn_follower(self_->system(), start, tools, thread_, services_.disk);
    } else if (start.place.rank > 0) {
      follow(start, tools);
    } else if (attempt_.job.trains()) {
      const auto [trainer, checkpointer] = spawn_trainer(self_->system(), start, tools, thread_, services_.disk);
      trainer_ = trainer;
      checkpointer_ = checkpointer;
    } else {
      scorer_ = spawn_scorer(self_->system(), start, tools, thread_);
    }
  }

  void on(const inspect_task& request, const inspection_listener_actor& inspector) {
    begin(request.attempt, request.hang_timeout_secs, inspector, [inspector](const job_report& any) {
      if (const auto* failure = std::get_if<job_failed>(&any)) caf::anon_send(inspector, *failure);
    });
    thread_->start([&learning = services_.learning, request, inspector](job_vitals& /*vitals*/) {
      task_inspected found =
          call_task([&] { return learning.inspect(parse_trial_config(request.config), request.terms); });
      found.attempt = request.attempt;
      caf::anon_send(inspector, std::move(found));
      return std::make_unique<no_more_work>();
    });
  }

  void on(const train_until& command) { pass_on(trainer_, command); }
  void on(const roll_back& command) { pass_on(trainer_, command); }
  void on(const save_resume_checkpoint& command) { pass_on(trainer_, command); }
  void on(const park_trainer& command) { pass_on(trainer_, command); }
  void on(const finish_training& command) { pass_on(trainer_, command); }
  void on(const replica_answer& answer) { pass_on(trainer_, answer); }
  void on(const share_written& share) { pass_on(checkpointer_, share); }
  void on(const replica_order& command) { pass_on(follower_, command); }
  void on(const write_share& command) { pass_on(follower_, command); }

  void on(const result_given& result) {
    pass_on(trainer_, result);
    pass_on(follower_, result);
  }

  void on(const examine_step& order) {
    pass_on(trainer_, order);
    pass_on(follower_, order);
  }

  void on(const checkpoint_saved& command) {
    pass_on(trainer_, command);
    pass_on(scorer_, command);
  }

  void on(const rendezvous_entry& entry) {
    if (entry.attempt == attempt_) meeting_->deliver(entry.key, entry.value);
  }

  void on(const stop_job& command) {
    pass_on(follower_, command);
    pass_on(trainer_, command);
    pass_on(scorer_, command);
  }

  void on(const wake_up& /*reminder*/) {
    if (thread_->over()) return;
    if (self_->clock().now() >= next_beat_) {
      beat();
      next_beat_ = self_->clock().now() + interval_;
    }
    alarm_.set(self_, next_beat_);
  }

private:
  using watchdog_actor = caf::typed_actor<hears<job_alive>>;

  void beat() {
    const child_vitals child = services_.learning.child();
    const liveness activity = thread_->activity(child, services_.process_busy);
    if (is_in_crew_) {
      report_(
          replica_beat{.attempt = attempt_, .step = thread_->step(), .activity = activity, .position = child.position});
    } else if (activity == liveness::moving || activity == liveness::idle) {
      self_->send(watchdog_, job_alive{attempt_, thread_->step()});
    }
    // A replica that is idle may be waiting for one that hangs.
    if (report_) watch_stillness(activity != liveness::moving && (is_in_crew_ || activity != liveness::idle));
  }

  /// The supervisor kills a job without warning, so the stacks are taken while there is still time.
  void watch_stillness(bool is_still) {
    if (!is_still) {
      if (std::exchange(still_beats_, 0) >= beats_before_stacks_) report_(job_stacks{attempt_});
    } else if (++still_beats_ == beats_before_stacks_) {
      report_(job_stacks{attempt_, services_.learning.stacks(code_, interval_ / 2)});
      // Or what that has read and computed would pass for progress.
      services_.process_busy();
    }
  }

  void begin(const attempt_id& attempt, double hang_timeout_secs, watchdog_actor watchdog, report_sink report) {
    attempt_ = attempt;
    watchdog_ = std::move(watchdog);
    trainer_ = nullptr;
    checkpointer_ = nullptr;
    follower_ = nullptr;
    scorer_ = nullptr;
    report_ = nullptr;
    is_in_crew_ = false;
    still_beats_ = 0;
    thread_ = std::make_shared<job_thread>(services_.compute, attempt, std::move(report),
                                           services_.learning.isolates_tasks());
    interval_ = heartbeat_interval(hang_timeout_secs);
    beats_before_stacks_ = from_seconds(hang_timeout_secs) / interval_ / 2;
    next_beat_ = self_->clock().now() + interval_;
    alarm_.set(self_, next_beat_);
  }

  /// A LibTorch replica. It sends heartbeats only while it loads. A stuck replica blocks rank 0, whose heartbeat then
  /// stops.
  void follow(const start_job& start, const job_tools& tools) {
    thread_->start([start, tools](job_vitals& vitals) {
      call_task([&] {
        const std::unique_ptr<training_model> replica =
            tools.learning.make_training_model(setup_for(start, tools), false);
        vitals.loading = false;
        replica->follow([&](step_number step) { vitals.step = step; });
      });
      return std::make_unique<no_more_work>();
    });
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
  checkpointer_actor checkpointer_;
  follower_actor follower_;
  scorer_actor scorer_;
  report_sink report_;  // None in an inspection.
  bool is_in_crew_ = false;
  script_context code_;
  std::int64_t still_beats_ = 0;
  std::int64_t beats_before_stacks_ = 0;
  std::shared_ptr<job_thread> thread_;
  std::shared_ptr<rendezvous> meeting_;
  std::shared_ptr<held_slot> held_ = std::make_shared<held_slot>();
  duration interval_{};
  instant next_beat_;
  alarm alarm_;
};

}  // namespace

worker_actor spawn_worker(caf::actor_system& system, worker_services services) {
  return spawn_with_state<worker_actor>(system, "worker", [services = std::move(services)](auto* self) {
    return std::make_shared<worker>(self, services);
  });
}

}  // namespace troupe
