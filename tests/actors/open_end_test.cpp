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

TEST_CASE_METHOD(open_ended_run, "a rollback past the end of the data ends the run at its last good step") {
  lines.batches = GENERATE(21, 23);
  losses({{lines.batches, not_a_number}});
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::trial_ended>().step == lines.batches - 1);
}

TEST_CASE_METHOD(open_ended_run, "checkpoints that only the model can foresee count against the backlog") {
  set({"checkpoint.every_steps=1000", "evaler.test.max_backlog=1"});
  lines.epoch_batches = 4;
  start().hold("evaler.test");
  run->settle();
  CHECK(steps_of<events::checkpoint_saved>() == steps{0, 4});
  CHECK(last<events::job_status>().state == job_state::waiting_for_scorer);
}

TEST_CASE_METHOD(open_ended_run, "a script that stands still is hung, however often it is asked to save") {
  set({"recovery.hang_timeout_secs=10", "checkpoint.every_secs=1"});
  lines.hangs_on = 0;
  start().pass(std::chrono::seconds{15});
  CHECK_THAT(last<events::job_lost>().reason, ContainsSubstring("it hung"));
}

TEST_CASE_METHOD(open_ended_run, "after an early stop, the process that trained runs the code after the loop") {
  set({"early_stop.window=0"});
  lines.batches = 1000;
  results({{10, 1}, {20, 2}});
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::trial_ended>().step == 20);
  CHECK(all<events::script_finished>().size() == 1);
  CHECK(std::ranges::count(all<events::job_started>(), trainer_job, &events::job_started::job) == 1);
}

TEST_CASE_METHOD(open_ended_run, "a trainer that repairs a checkpoint runs an inline job only once that is published") {
  set({"decoder.within.inline=true"});
  lines.batches = 40;
  start().hold("evaler.test");
  run_to<events::checkpoint_saved>(30);
  run->hold("trainer");
  damage(20);
  run->release("evaler.test");
  run_to<events::checkpoint_damaged>(20);
  REQUIRE(steps_of<events::decode_done>() == steps{10, 20});

  CHECK(finish() == run_outcome::completed);
  const auto place_of_first = [&](std::string_view name) {
    const std::vector<std::string>& sent = run->messages();
    return std::ranges::find_if(sent, [&](const std::string& text) { return text.starts_with(name); }) - sent.begin();
  };
  // With an earlier offer, the trainer could score step 30 and look for step 20 before that file has been renamed.
  CHECK(place_of_first("checkpoint_written") < place_of_first("checkpoint_saved"));
  CHECK(steps_of<events::decode_done>() == steps{10, 20, 30, 40});
  CHECK(steps_of<events::checkpoint_damaged>() == steps{20});
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(open_ended_run, "the config may name only the scorers that inspection declares") {
  set({"objective.metric=evaler.other/loss"});
  CHECK_THROWS_WITH(start(), ContainsSubstring("`evaler.other` is not known"));
}

}  // namespace

}  // namespace troupe::testing
