#include "actors/inspector.hpp"

#include <fmt/format.h>

#include "actors/behaviour.hpp"
#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr int most_attempts = 3;
constexpr trial_id no_trial = -1;

class inspector {
public:
  inspector(inspector_actor::pointer self, worker_pool_actor pool, const trial_config& config, inspection_terms terms,
            std::function<void(inspection_result)> on_done)
      : self_{self},
        pool_{std::move(pool)},
        config_{to_toml(config.resolved)},
        engine_{config.engine()},
        hang_timeout_secs_{config.recovery.hang_timeout_secs},
        terms_{std::move(terms)},
        on_done_{std::move(on_done)} {
    hire();
  }

  void on(const worker_hired& hired, const worker_actor& worker) {
    self_->send(worker, inspect_task{hired.attempt, config_, hang_timeout_secs_, terms_},
                as<inspection_listener_actor>(self_));
    wait(hang_timeout_secs_);
  }

  // This machine is always there, and an inspection takes no slot.
  void on(const worker_awaited& /*never*/) {}
  void on(const worker_recalled& /*never*/) {}

  void on(const job_alive& alive) {
    if (alive.attempt == attempt_ && deadline_) wait(hang_timeout_secs_);
  }

  void on(const task_inspected& found) { conclude(found, false); }
  void on(const job_failed& failure) { conclude(failure, true); }

  void on(const wake_up& /*reminder*/) {
    if (deadline_ && self_->clock().now() >= *deadline_)
      on(lost(fmt::format("it hung: no progress for {} (recovery.hang_timeout_secs)", time_span(hang_timeout_secs_))));
    alarm_.set(self_, deadline_);
  }

  void on(const worker_gone& gone) {
    if (!result_ && attempt_.number < most_attempts) {
      hire();
      return;
    }
    on_done_(result_.value_or(lost(gone.reason)));
    self_->quit();
  }

private:
  void hire() {
    ++attempt_.number;
    self_->send(pool_, hire_worker{.attempt = attempt_, .node = local_node, .engine = engine_},
                as<employer_actor>(self_));
    wait(start_timeout_secs(hang_timeout_secs_));
  }

  void wait(double seconds) {
    deadline_ = self_->clock().now() + from_seconds(seconds);
    alarm_.set(self_, deadline_);
  }

  template <class Result>
  void conclude(const Result& result, bool kill) {
    if (result.attempt != attempt_ || result_) return;
    result_ = result;
    deadline_.reset();
    self_->send(pool_, release_worker{attempt_, kill});
  }

  job_failed lost(const std::string& reason) const {
    return {attempt_, failure_kind::task_error, 0, "the worker that loads the data and the model failed: " + reason};
  }

  inspector_actor::pointer self_;
  worker_pool_actor pool_;
  std::string config_;
  engine_kind engine_;
  double hang_timeout_secs_;
  inspection_terms terms_;
  std::function<void(inspection_result)> on_done_;
  // Named after the trainer, so that the pool gives this worker that job next.
  attempt_id attempt_{no_trial, trainer_job, 0};
  std::optional<inspection_result> result_;
  std::optional<instant> deadline_;
  alarm alarm_;
};

}  // namespace

inspector_actor spawn_inspector(caf::actor_system& system, const worker_pool_actor& pool, const trial_config& config,
                                const inspection_terms& terms, std::function<void(inspection_result)> on_done) {
  return spawn_with_state<inspector_actor>(system, "inspector",
                                           [pool, terms, config, on_done = std::move(on_done)](auto* self) {
                                             return std::make_shared<inspector>(self, pool, config, terms, on_done);
                                           });
}

}  // namespace troupe
