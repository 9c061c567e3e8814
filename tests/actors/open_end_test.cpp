#include <catch2/generators/catch_generators.hpp>

#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

struct open_ended_run : run_fixture {
  open_ended_run() { command.config = script_config_text; }
};

TEST_CASE_METHOD(open_ended_run, "a run whose length is unknown ends where its data does") {
  lines.batches = GENERATE(23, 30);
  lines.foresees_end = GENERATE(false, true);
  CHECK(finish() == run_outcome::completed);
  CHECK(!last<events::trial_started>().last_step);
  CHECK(steps_of<events::training_ended>() == steps{lines.batches});
  CHECK(steps_of<events::eval_done>() == steps{10, 20, lines.batches});
  CHECK(exported("final") == steps{lines.batches});
}

TEST_CASE_METHOD(open_ended_run, "a rollback past the end of the data ends the run at its checkpoint") {
  lines.batches = 23;
  losses({{23, not_a_number}});
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::trial_ended>().step == 20);
}

TEST_CASE_METHOD(open_ended_run, "checkpoints that only the model can foresee count against the backlog") {
  set({"checkpoint.every_steps=1000", "evaler.test.max_backlog=1"});
  lines.epoch_batches = 4;
  start().hold("evaler.test");
  run->settle();
  CHECK(steps_of<events::checkpoint_saved>() == steps{0, 4});
  CHECK(last<events::job_status>().state == job_state::waiting_for_scorer);
}

TEST_CASE_METHOD(open_ended_run, "the config may name only the scorers that inspection declares") {
  set({"objective.metric=evaler.other/loss"});
  CHECK_THROWS_WITH(start(), ContainsSubstring("`evaler.other` is not known"));
}

}  // namespace

}  // namespace troupe::testing
