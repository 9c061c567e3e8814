#include "actors/trainer.hpp"

#include "actors/behaviour.hpp"
#include "actors/checkpointer.hpp"
#include "runtime/worker/loops/training_loop.hpp"

namespace troupe {

trainer_actors spawn_trainer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                             const std::shared_ptr<job_thread>& thread, executor& disk) {
  const auto trainer = spawn_with_state<trainer_actor>(
      system, "trainer", [thread](auto* /*self*/) { return std::make_shared<job_commands<training_loop>>(thread); });
  const auto buffer = std::make_shared<snapshot>();
  const checkpointer_actor checkpointer = spawn_checkpointer(system, start, tools, thread, buffer, disk);
  // An address does not keep the trainer alive, as a handle in its own loop would.
  const training_loop::save_sink save = [checkpointer, address = trainer.address()](const save_checkpoint& request) {
    if (const auto owner = caf::actor_cast<trainer_actor>(address)) caf::anon_send(checkpointer, request, owner);
  };
  thread->start([start, tools, buffer, save](job_vitals& vitals) {
    return std::make_unique<training_loop>(start, tools, vitals, buffer, save);
  });
  return {trainer, checkpointer};
}

}  // namespace troupe
