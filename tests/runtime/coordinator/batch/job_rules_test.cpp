#include "runtime/coordinator/batch/job_rules.hpp"

#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

TEST_CASE("a job is requeued until its run ends, and never for a run that has failed") {
  using enum command_end;
  using enum job_next;
  const auto [end, was_asked, is_slurms, idle_starts, next] = GENERATE(table<command_end, bool, bool, int, job_next>({
      {finished, false, false, 0, ends},
      {finished, true, false, 0, ends},
      {failed, false, false, 0, ends},
      {failed, false, true, 0, ends},
      {interrupted, false, false, 0, is_requeued},
      {killed, false, false, 4, is_requeued},
      {store_is_behind, false, false, 1, is_requeued},
      {killed, false, false, 5, ends},
      {interrupted, true, false, 0, is_cancelled},
      {interrupted, false, true, 0, is_left_to_slurm},
  }));
  CHECK(after_command(end, was_asked, is_slurms, idle_starts) == next);
}

TEST_CASE("a sweep holds as many jobs as it has trials for, and gives back those that wait or are idle") {
  using ids = std::vector<std::string>;
  const std::vector<slurm::job> jobs{{"busy"}, {"idle"}, {"waiting", true}, {"ending", false, true}};
  const auto [most, each, left, more, given_back] = GENERATE(table<int, int, int, int, ids>({
      {6, 1, 20, 2, {}},
      {4, 1, 20, 0, {}},
      {4, 1, 3, 0, {"waiting"}},
      {4, 1, 2, 0, {"waiting", "idle"}},
      {4, 1, 1, 0, {"waiting", "idle"}},
      {6, 4, 9, 0, {"waiting"}},
  }));
  const slot_orders orders = steer_slot_jobs(most, each, left, jobs, {"busy"});
  CHECK(orders.more == more);
  CHECK(orders.give_back == given_back);
}

}  // namespace
}  // namespace troupe::testing
