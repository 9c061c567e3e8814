#include "runtime/core/base/errors.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;
using enum trial_outcome;

/// Each trial's loss is its learning rate, a little lower with each step.
struct sweep_run : run_fixture {
  sweep_run() {
    set({"train.max_steps=45", "sweep.space={'optimizer.learning_rate'=[0.5, 0.6, 0.4, 0.45, 0.1, 0.9]}"});
    lines.metrics = [](const script::examination& seen) {
      return metric_map{
          {"loss", seen.setup.config.torch().optimizer.learning_rate - (1e-6 * static_cast<double>(seen.step))}};
    };
  }

  std::vector<std::pair<trial_outcome, step_number>> ends() {
    std::vector<std::pair<trial_outcome, step_number>> found;
    for (trial_id id = 0; !all<events::trial_ended>(id).empty(); ++id)
      found.emplace_back(last<events::trial_ended>(id).outcome, last<events::trial_ended>(id).step);
    return found;
  }

  void fail_where(double rate) {
    lines.loss = [rate](const step_plan& plan, const job_setup& setup) {
      return plan.step == 3 && setup.config.torch().optimizer.learning_rate == rate ? throw std::runtime_error{"boom"}
                                                                                    : 0.1;
    };
  }
};

TEST_CASE_METHOD(sweep_run, "a sweep needs as many processes as its slots do, and puts the winner in best/") {
  command.slots = 2;
  CHECK(finish() == run_outcome::completed);
  CHECK(run->processes_started() <= 4);
  CHECK(last<events::run_ended>().best_trial == 4);
  CHECK(last<events::trial_started>(4).params.text == R"({"optimizer.learning_rate":0.1})");
  CHECK(disk.contents(in_run("best/model.safetensors")) == weights("best", 4));
  CHECK_THAT(disk.contents(in_run("best/config.toml")),
             ContainsSubstring("learning_rate = 0.1") && !ContainsSubstring("sweep"));
}

TEST_CASE_METHOD(sweep_run, "a pruned trial ends at the rung that judged it, and trains no step beyond") {
  set({"sweep.asha={min_steps=5, factor=3}"});
  finish();
  CHECK(ends() ==
        decltype(ends()){{completed, 45}, {pruned, 5}, {completed, 45}, {pruned, 15}, {completed, 45}, {pruned, 5}});
  CHECK(last<events::progress>(3).step == 15);
  CHECK(last<events::exported>(3).name == "final");
}

TEST_CASE_METHOD(sweep_run, "killed three times, a pruning sweep repeats no trial and ends as it would have") {
  set({"sweep.asha={min_steps=5, factor=3}"});
  sweep_run twin;
  twin.command = command;
  twin.finish();
  for (int kill = 0; kill < 3; ++kill) {
    start();
    run_to_next<events::trial_ended>();
    run_to_next<events::eval_done>();
  }
  finish();
  CHECK(ends() == twin.ends());
  CHECK(all<events::trial_ended>().size() == 6);
  CHECK(disk.contents(in_run("best/model.safetensors")) == twin.disk.contents(in_run("best/model.safetensors")));
}

TEST_CASE_METHOD(sweep_run, "a trial's saved config, run alone, gives the same bytes, through a rollback to a rung") {
  set({"sweep.asha={min_steps=5, factor=3}"});
  losses({{8, not_a_number}});
  finish();
  run_fixture alone{.lines = lines, .command = {.config = disk.contents(in_run(layout::trial_config(4)))}};
  alone.finish();
  CHECK(alone.last<events::rolled_back>().to_step == 5);
  CHECK(alone.weights() == weights("final", 4));
}

TEST_CASE_METHOD(sweep_run, "a failed trial ends alone, up to max_failed_trials") {
  fail_where(0.4);
  SECTION("within the limit") {
    set({"sweep.max_failed_trials=1"});
    CHECK(finish() == run_outcome::completed);
    CHECK_THAT(last<events::trial_ended>(2).reason, ContainsSubstring("boom"));
    CHECK(ends().size() == 6);
  }
  SECTION("past it, and then mended") {
    set({"sweep.max_failed_trials=0"});
    CHECK(finish() == run_outcome::failed);
    CHECK(ends().size() == 3);
    fail_where(-1);
    CHECK(finish() == run_outcome::completed);
    CHECK(ends().at(2).first == completed);
  }
}

TEST_CASE_METHOD(sweep_run, "a sweep in which no trial has a result fails") {
  set({"recovery.max_trials=0"});
  losses({{1, not_a_number}});
  CHECK(finish() == run_outcome::failed);
  CHECK(ends() == decltype(ends())(6, {diverged, 1}));
}

TEST_CASE_METHOD(sweep_run, "a trial past its timeout ends alone") {
  set({"sweep.trial_timeout_secs=100"});
  start().hold("trainer");
  run->pass(103s);
  run->release("trainer");
  CHECK(run->run() == run_outcome::completed);
  CHECK_THAT(last<events::trial_ended>(0).reason, ContainsSubstring("trial_timeout_secs"));
  CHECK(ends().at(1).first == completed);
}

TEST_CASE_METHOD(sweep_run, "raising max_trials extends a finished sweep, and its rungs are remembered") {
  set({"sweep.asha={min_steps=5, factor=3}", "sweep.max_trials=3"});
  finish();
  CHECK(last<events::run_ended>().best_trial == 2);
  set({"sweep.max_trials=6"});
  finish();
  CHECK(all<events::trial_started>().size() == 6);
  CHECK(ends().at(3) == std::pair{pruned, step_number{15}});
  CHECK(disk.contents(in_run("best/model.safetensors")) == weights("best", 4));
}

TEST_CASE_METHOD(sweep_run, "a finished trial keeps only what keep and the exports ask for") {
  set({"checkpoint.keep=1"});
  finish();
  CHECK(on_disk(3) == steps{45});
  CHECK(disk.list(in_run(layout::exports(3))) == std::vector<std::string>{"best", "final"});
}

}  // namespace
}  // namespace troupe::testing
