#include "runtime/worker/loops/checkpoint_schedule.hpp"

#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

TEST_CASE("checkpoints are scheduled at 0, on the grid and at listed steps") {
  const checkpoint_schedule schedule{10, {3, 20, 99}};
  std::vector<step_number> scheduled;
  for (step_number step = 0; step <= 25; ++step)
    if (schedule.contains(step)) scheduled.push_back(step);
  CHECK(scheduled == std::vector<step_number>{0, 3, 10, 20});
  CHECK(checkpoint_schedule{std::nullopt, {7}}.after(0) == 7);
}

}  // namespace

}  // namespace troupe::testing
