#include "actors/checkpointer.hpp"

#include "actors/behaviour.hpp"
#include "runtime/worker/loops/checkpoint_saver.hpp"

namespace troupe {
namespace {

class checkpointer : public std::enable_shared_from_this<checkpointer> {
public:
  checkpointer(checkpoint_saver saver, std::weak_ptr<job_thread> job, executor& disk)
      : saver_{std::move(saver)}, job_{std::move(job)}, disk_{disk} {}

  void on(const save_checkpoint& request, const trainer_actor& trainer) {
    post([this, request, trainer] {
      trainer_ = trainer.address();
      return saver_.begin(request);
    });
  }

  void on(const share_written& share) {
    post([this, share] { return saver_.add(share); });
  }

private:
  void post(std::function<std::optional<snapshot_released>()> work) {
    disk_.post([self = shared_from_this(), work = std::move(work)] {
      const auto job = self->job_.lock();
      // A job that is over has said that it will write nothing more.
      if (!job || job->over()) return;
      try {
        const std::optional<snapshot_released> released = work();
        if (const auto trainer = caf::actor_cast<trainer_actor>(self->trainer_); trainer && released)
          caf::anon_send(trainer, *released);
      } catch (const std::exception& error) {
        job->fail(error, self->saver_.step());
      }
    });
  }

  // The disk thread alone touches these two.
  checkpoint_saver saver_;
  caf::actor_addr trainer_;
  std::weak_ptr<job_thread> job_;
  executor& disk_;
};

}  // namespace

checkpointer_actor spawn_checkpointer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                                      std::weak_ptr<job_thread> job, std::shared_ptr<snapshot> buffer, executor& disk) {
  auto state = std::make_shared<checkpointer>(checkpoint_saver{start, tools, std::move(buffer)}, std::move(job), disk);
  return spawn_with_state<checkpointer_actor>(system, "checkpointer", [state](auto* /*self*/) { return state; });
}

}  // namespace troupe
