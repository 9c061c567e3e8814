#include <catch2/generators/catch_generators.hpp>

#include "runtime/core/base/errors.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(run_fixture, "a throw in any actor names it and ends the command, and the run can be continued") {
  const std::string actor = GENERATE("scheduler", "supervisor", "early stopper", "exporter", "recorder", "worker pool",
                                     "inspector", "worker", "trainer", "checkpointer", "scorer");
  set({"early_stop.window=100"});
  command.throws_in = actor;
  CHECK_THROWS_WITH(finish(), "a bug in troupe's " + actor + ": the test asked for this");
  command.throws_in.clear();
  CHECK(finish() == run_outcome::completed);
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "a broken invariant in a job is not retried, and a slip in the task's own code is") {
  SECTION("troupe's") {
    lines.loss = [](const step_plan& plan, const job_setup&) {
      ensure(plan.step < 12, "there is no step 12");
      return 0.1;
    };
    CHECK_THROWS_WITH(
        finish(), ContainsSubstring("in trainer at step 12") && ContainsSubstring("expected that there is no step 12"));
    CHECK(all<events::job_lost>().empty());
  }
  SECTION("the task's") {
    lines.loss = [](const step_plan& plan, const job_setup&) { return std::vector<double>(12).at(plan.step); };
    CHECK(finish() == run_outcome::failed);
    CHECK(all<events::job_lost>().size() == 2);
  }
}

}  // namespace

}  // namespace troupe::testing
