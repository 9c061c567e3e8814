#include "actors/checkpointer.hpp"

#include "actors/behaviour.hpp"

namespace troupe {
namespace {

class checkpointer : public std::enable_shared_from_this<checkpointer> {
public:
  checkpointer(const start_job& start, job_tools tools, std::weak_ptr<job_thread> job, std::shared_ptr<snapshot> buffer,
               executor& disk)
      : attempt_{start.attempt},
        run_{start.run_directory},
        tools_{std::move(tools)},
        job_{std::move(job)},
        buffer_{std::move(buffer)},
        disk_{disk} {}

  void on(const save_checkpoint& request, const trainer_actor& trainer) {
    disk_.post([self = shared_from_this(), request, trainer] { self->save(request, trainer); });
  }

private:
  void save(const save_checkpoint& request, const trainer_actor& trainer) {
    try {
      if (buffer_->await_copy) buffer_->await_copy();
      const std::string non_finite = find_non_finite(*buffer_);
      if (non_finite.empty()) {
        const checkpoint_ref written = write_checkpoint(
            [&](const std::optional<std::string>& part) {
              return tools_.files.stage(run_, {attempt_, request.step, request.serial, part.value_or("")});
            },
            *buffer_);
        // The supervisor hears first, so that it knows this checkpoint by the time the trainer reports a bad step.
        tools_.report(
            checkpoint_written{attempt_, request.serial, written, request.kind, request.stall_ms, request.last});
      }
      caf::anon_send(trainer, snapshot_released{non_finite});
    } catch (const std::exception& error) {
      if (const auto job = job_.lock()) job->fail(error, request.step);
    }
  }

  attempt_id attempt_;
  path run_;
  job_tools tools_;
  std::weak_ptr<job_thread> job_;
  std::shared_ptr<snapshot> buffer_;
  executor& disk_;
};

}  // namespace

checkpointer_actor spawn_checkpointer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                                      std::weak_ptr<job_thread> job, std::shared_ptr<snapshot> buffer, executor& disk) {
  auto state = std::make_shared<checkpointer>(start, tools, std::move(job), std::move(buffer), disk);
  return spawn_with_state<checkpointer_actor>(system, "checkpointer", [state](auto* /*self*/) { return state; });
}

}  // namespace troupe
