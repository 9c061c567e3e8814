#include "actors/follower.hpp"

#include "actors/behaviour.hpp"
#include "runtime/worker/loops/checkpoint_saver.hpp"
#include "runtime/worker/loops/following_loop.hpp"

namespace troupe {

follower_actor spawn_follower(caf::actor_system& system, const start_job& start, const job_tools& tools,
                              const std::shared_ptr<job_thread>& thread, executor& disk) {
  const auto buffer = std::make_shared<snapshot>();
  const auto saver = std::make_shared<checkpoint_saver>(start, tools, buffer);
  const auto write = [saver, report = tools.report, weak = std::weak_ptr{thread}](const write_share& order) {
    const auto job = weak.lock();
    if (!job) return;
    try {
      const share_written written = saver->write_own_share(order);
      // First, since the leader's next capture may follow at once on the report.
      job_commands<following_loop>{job}.on(snapshot_released{});
      report(written);
    } catch (const std::exception& error) {
      job->fail(error, order.step);
    }
  };
  const following_loop::share_sink save = [&disk, write](const write_share& order) {
    disk.post([write, order] { write(order); });
  };
  thread->start([start, tools, buffer, save](job_vitals& vitals) {
    return std::make_unique<following_loop>(start, tools, vitals, buffer, save);
  });
  return spawn_with_state<follower_actor>(
      system, "follower", [thread](auto* /*self*/) { return std::make_shared<job_commands<following_loop>>(thread); });
}

}  // namespace troupe
