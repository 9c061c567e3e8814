#include <catch2/generators/catch_generators.hpp>

#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

struct bounded_run : run_fixture {
  bounded_run() { set({"recovery.loss_upper_bound=0.5"}); }

  std::vector<std::pair<step_number, step_number>> rollbacks() {
    std::vector<std::pair<step_number, step_number>> found;
    for (const auto& rollback : all<events::rolled_back>()) found.emplace_back(rollback.from_step, rollback.to_step);
    return found;
  }
};
using step_pairs = std::vector<std::pair<step_number, step_number>>;

TEST_CASE_METHOD(bounded_run, "three bad losses with max_trials 2: roll back, roll back, halt") {
  set({"recovery.max_trials=2"});
  losses({{1, 1}, {2, 1}, {3, 1}});
  CHECK(finish() == run_outcome::failed);
  CHECK(rollbacks() == step_pairs{{1, 0}, {1, 0}});
  CHECK(last<events::trial_ended>().outcome == trial_outcome::diverged);
  CHECK_THAT(run->result()->reason, ContainsSubstring("all rollbacks went to the checkpoint at step 0"));
}

TEST_CASE_METHOD(bounded_run, "after a rollback every weight equals the checkpoint's") {
  // The two runs differ only in how far they got, on batches that both end up leaving out.
  losses({{14, 1}, {15, 1}});
  finish();
  bounded_run twice;
  twice.losses({{11, 1}, {12, 1}, {14, 1}, {15, 1}});
  twice.set({"recovery.max_trials=4"});
  twice.finish();
  CHECK(rollbacks() == step_pairs{{14, 10}, {14, 10}});
  CHECK(twice.rollbacks() == step_pairs{{11, 10}, {11, 10}, {12, 10}, {12, 10}});
  CHECK(weights() == twice.weights());
}

TEST_CASE_METHOD(bounded_run, "with max_trials 0 a NaN halts at once, and there is no final export") {
  set({"recovery.max_trials=0"});
  losses({{17, not_a_number}});
  CHECK(finish() == run_outcome::failed);
  CHECK_THAT(run->result()->reason, ContainsSubstring("at step 17 the loss is nan"));
  CHECK(rollbacks().empty());
  CHECK(!has_export("final"));
  CHECK(steps_of<events::eval_done>() == steps{10});
}

TEST_CASE_METHOD(bounded_run, "a loss exactly at the bound is fine") {
  losses({{3, 0.5}});
  CHECK(finish() == run_outcome::completed);
  CHECK(rollbacks().empty());
}

TEST_CASE_METHOD(bounded_run, "the bound holds from begin_steps on") {
  set({"recovery.begin_steps=100", "train.max_steps=110"});
  losses({{99, 1e9}, {100, 1e9}});
  finish();
  CHECK(rollbacks() == step_pairs{{100, 90}});
}

TEST_CASE_METHOD(bounded_run, "a loss that is not finite is bad before begin_steps too") {
  set({"recovery.begin_steps=100"});
  losses({{1, GENERATE(not_a_number, infinity, -infinity)}});
  finish();
  CHECK(rollbacks() == step_pairs{{1, 0}});
}

TEST_CASE_METHOD(bounded_run, "good steps in between never reset the count") {
  set({"recovery.max_trials=2", "checkpoint.every_steps=1"});
  losses({{1, not_a_number}, {3, 1}, {5, not_a_number}});
  CHECK(finish() == run_outcome::failed);
  CHECK(rollbacks() == step_pairs{{1, 0}, {2, 1}});
  CHECK_THAT(run->result()->reason, !ContainsSubstring("all rollbacks"));
}

TEST_CASE_METHOD(bounded_run, "a rollback makes the good steps again, and leaves out the bad batch alone") {
  step_pairs made;
  lines.loss = [&](const step_plan& plan, const job_setup&) {
    made.emplace_back(plan.step, plan.first_batch + 1);
    return plan.first_batch + 1 == 14 ? 1 : 0.1;
  };
  finish();
  CHECK(step_pairs(made.begin() + 13, made.begin() + 18) ==
        step_pairs{{14, 14}, {11, 11}, {12, 12}, {13, 13}, {14, 15}});
  CHECK(last<events::rolled_back>().next_batch == 14);
  const auto is_answer = [](const std::string& text) { return text.starts_with("roll_back"); };
  const auto answer = std::ranges::find_if(run->messages(), is_answer);
  REQUIRE(answer != run->messages().end());
  CHECK_THAT(*answer, ContainsSubstring(R"("checkpoint":{"step":10,)") && ContainsSubstring(R"("jumps":{"13":14})"));
}

TEST_CASE_METHOD(bounded_run, "a good step that goes bad only when it is made again is rolled back too") {
  lines.loss = [times = 0](const step_plan& plan, const job_setup&) mutable {
    const batch_number batch = plan.first_batch + 1;
    return batch == 14 || (batch == 12 && ++times == 2) ? 1 : 0.1;
  };
  set({"recovery.max_trials=1"});
  CHECK(finish() == run_outcome::completed);
  CHECK(rollbacks() == step_pairs{{14, 10}, {12, 10}});
  CHECK(last<events::rolled_back>().next_batch == 14);
}

TEST_CASE_METHOD(bounded_run, "the count of rollbacks survives a kill of the whole run") {
  set({"recovery.max_trials=2"});
  losses({{1, 1}, {4, 1}, {28, 1}});
  start();
  run_to<events::checkpoint_saved>(10);
  CHECK(finish() == run_outcome::failed);
  CHECK(rollbacks().size() == 2);
  CHECK(last<events::trial_ended>().outcome == trial_outcome::diverged);
}

TEST_CASE_METHOD(bounded_run, "killed after a rollback, the run goes on past the bad batch without counting it again") {
  losses({{14, 1}});
  start();
  run_to_next<events::rolled_back>();
  CHECK(finish() == run_outcome::completed);
  CHECK(rollbacks() == step_pairs{{14, 10}});
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(bounded_run, "the bad step is exact even where losses are only looked at every 50 steps") {
  set({"train.log_every=50", "checkpoint.every_steps=20", "train.max_steps=100"});
  lines.lags = GENERATE(false, true);
  losses({{37, not_a_number}});
  finish();
  CHECK(rollbacks() == step_pairs{{37, 20}});
  CHECK(last<events::rolled_back>().next_batch == 37);
}

TEST_CASE_METHOD(bounded_run, "a rollback waits for the checkpoint that is still being written") {
  losses({{11, 1}});
  start();
  run_to<events::checkpoint_saved>(0);
  run->hold_writes(true);
  run->settle();
  CHECK(rollbacks().empty());
  run->hold_writes(false);
  run->run();
  CHECK(rollbacks() == step_pairs{{11, 10}});
}

TEST_CASE_METHOD(bounded_run, "weights that are not finite are never published, and count before a later bad loss") {
  lines.poisons = [](const step_plan& plan) { return plan.first_batch + 1 == 18; };
  lines.loss = [seen = false](const step_plan& plan, const job_setup&) mutable {
    return plan.step == 21 && !std::exchange(seen, true) && plan.first_batch == 20 ? not_a_number : 0.1;
  };
  CHECK(finish() == run_outcome::completed);
  // It is not the last batch's doing, so leaving that one out does not help.
  CHECK(rollbacks() == step_pairs{{20, 10}, {20, 10}});
  CHECK(last<events::rolled_back>().reason == "level is not finite");
  CHECK(steps_of<events::checkpoint_saved>() == steps{0, 10, 20, 30});
}

TEST_CASE_METHOD(bounded_run, "a resume checkpoint is never rolled back to, and goes with the branch that it was on") {
  losses({{19, 1}});
  start();
  run_to<events::checkpoint_saved>(10);
  run->interrupt();
  REQUIRE(run->run() == run_outcome::interrupted);
  REQUIRE(last<events::checkpoint_saved>().kind == checkpoint_kind::resume);
  start();
  run_to_next<events::rolled_back>();
  CHECK(rollbacks() == step_pairs{{19, 10}});
  CHECK(on_disk().back() == 10);
}

TEST_CASE_METHOD(bounded_run, "a diverged trial goes on once max_trials allows it, and not before") {
  set({"recovery.max_trials=0"});
  losses({{17, 1}});
  finish();
  CHECK(start().was_already_finished());
  set({"recovery.max_trials=1"});
  CHECK(finish() == run_outcome::completed);
  CHECK(weights() == undisturbed_weights());
}

}  // namespace
}  // namespace troupe::testing
