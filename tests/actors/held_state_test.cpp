#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

struct held_run : run_fixture {
  held_run() {
    command.config = script_config_text;
    lines.holds_every = 2;
  }

  /// Kills the script's process once at each of these steps, and returns the steps that its attempts began from.
  steps starts_after_kills_at(std::multiset<step_number> kills, run_outcome outcome = run_outcome::completed) {
    lines.dies = [&kills](step_number step) { return !kills.extract(step).empty(); };
    CHECK(finish() == outcome);
    lines.dies = [](step_number) { return false; };
    if (outcome == run_outcome::completed) CHECK(weights() == undisturbed_weights());
    steps starts;
    for (const events::job_started& started : all<events::job_started>())
      if (started.job.trains()) starts.push_back(started.step);
    return starts;
  }
};

TEST_CASE_METHOD(held_run, "a killed script goes on from what its worker holds, or else from a later checkpoint") {
  CHECK(starts_after_kills_at({8, 11, 19}) == steps{0, 6, 10, 18});
}

TEST_CASE_METHOD(held_run, "what a worker holds is dropped by a rollback") {
  losses({{9, not_a_number}});
  lines.dies = [this, died = false](step_number step) mutable {
    return step == 1 && !all<events::rolled_back>().empty() && !std::exchange(died, true);
  };
  CHECK(finish() == run_outcome::completed);
  CHECK(all<events::job_lost>().size() == 1);
  CHECK(std::ranges::count(steps_of<events::job_started>(), 8) == 0);
}

TEST_CASE_METHOD(held_run, "kills cost no restarts for as long as each attempt gets further") {
  set({"checkpoint.every_steps=1000", "recovery.max_restarts=1"});
  CHECK(starts_after_kills_at({3, 7, 9, 13, 17}) == steps{0, 2, 6, 8, 12, 16});
}

TEST_CASE_METHOD(held_run, "a script that always dies at one step is given up on") {
  set({"checkpoint.every_steps=1000", "recovery.max_restarts=2"});
  CHECK(starts_after_kills_at({7, 7, 7, 7, 7, 7}, run_outcome::failed) == steps{0, 6, 6, 6});
}

}  // namespace
}  // namespace troupe::testing
