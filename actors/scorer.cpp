#include "actors/scorer.hpp"

#include "actors/behaviour.hpp"
#include "runtime/worker/loops/scoring_loop.hpp"

namespace troupe {

scorer_actor spawn_scorer(caf::actor_system& system, const start_job& start, const job_tools& tools,
                          const std::shared_ptr<job_thread>& thread) {
  thread->start([start, tools](job_vitals& vitals) { return std::make_unique<scoring_loop>(start, tools, vitals); });
  return spawn_with_state<scorer_actor>(
      system, "scorer", [thread](auto* /*self*/) { return std::make_shared<job_commands<scoring_loop>>(thread); });
}

}  // namespace troupe
