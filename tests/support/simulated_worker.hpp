#pragma once

#include <caf/actor.hpp>

#include "messages/interfaces.hpp"
#include "runtime/worker/loops/job_files.hpp"
#include "tests/support/task_lanes.hpp"
#include "tests/support/world.hpp"

namespace troupe::testing {

/// A worker process: the real worker actors, with a lane for each thread and for each direction of the socket.
class simulated_worker {
public:
  struct surroundings {
    caf::actor_system& system;
    task_lanes& lanes;
    file_system& files;
    const script& lines;
    engine_kind kind;
    random_stream* disorder;
    std::vector<std::string>* transcript;
    std::function<void(simulated_worker&)> on_job;
  };

  simulated_worker(surroundings around, worker_id id, worker_pool_actor pool);

  void die(bool with_its_node = false);
  void freeze();
  /// Delivers one of its past reports again.
  void repeat_old_report();
  void forge(const job_report& report) const;
  void forge(const checkpoint_saved& offer) const;

  lane& compute() { return compute_; }
  lane& disk() { return disk_; }
  const std::optional<attempt_id>& attempt() const { return attempt_; }
  std::optional<step_number> lease() const { return lease_; }
  int rank() const { return rank_; }
  double compute_seconds() const { return timed_compute_.seconds + timed_disk_.seconds; }

private:
  struct timed_executor final : executor {
    explicit timed_executor(executor& target) : inner{target} {}
    void post(std::function<void()> task) override;

    executor& inner;
    double seconds = 0;
  };

  caf::actor spawn_socket(std::function<void(caf::message)> on_message);
  void carry(lane& direction, const caf::actor& receiver, const caf::message& content);
  void on_command(caf::message command);
  void on_report(const caf::actor& supervisor, const caf::message& report);

  surroundings around_;
  worker_id id_;
  worker_pool_actor pool_;
  lane& compute_;
  lane& disk_;
  lane& inbound_;
  lane& outbound_;
  timed_executor timed_compute_{compute_};
  timed_executor timed_disk_{disk_};
  std::unique_ptr<engine> engine_;
  local_files files_{around_.files, [](const path& /*run*/, const path& /*log*/) {}};
  worker_actor actor_;
  caf::actor command_socket_;
  job_listener_actor supervisor_;
  std::optional<attempt_id> attempt_;
  std::optional<step_number> lease_;
  std::vector<std::pair<caf::actor, caf::message>> past_reports_;
  int rank_ = 0;
  bool silent_ = false;
  bool dead_ = false;
};

}  // namespace troupe::testing
