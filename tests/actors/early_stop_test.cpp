#include <catch2/generators/catch_generators.hpp>

#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

/// The best is at 10, so the trial stops at 30.
struct stalling_run : run_fixture {
  stalling_run() {
    set({"train.max_steps=70", "early_stop.window=10"});
    results({{10, 1}, {50, 0.5}});
  }

  /// Everything else runs as far as it can before the objective has one result.
  void start_with_slow_judge() {
    start().hold("evaler.test");
    run->pass(std::chrono::seconds{1});
    run->release("evaler.test");
  }
};

TEST_CASE_METHOD(run_fixture, "the early stopper's table, through the actors") {
  struct row {
    std::vector<std::string> settings;
    std::map<step_number, double> values;
    std::optional<step_number> stops_at;
    step_number best;
  };
  const row given = GENERATE(values<row>({
      {{"early_stop.tolerance=1"}, {{1, 10}, {2, 5}, {3, 4}, {5, 4}}, 5, 3},
      {{"early_stop.tolerance=1", "early_stop.min_steps=6"}, {{1, 10}, {2, 5}, {3, 4}, {5, 4}, {6, 4}}, 6, 3},
      {{"early_stop.tolerance=1", "objective.goal=max"}, {{1, 0}, {2, 1}, {3, 2.5}, {5, 2}, {6, 1}}, 6, 3},
      {{"early_stop.tolerance=1"}, {{1, 10}, {2, 9.5}, {3, 8.9}}, {}, 3},
      {{}, {{1, 5}, {2, 5}, {4, 5}}, 4, 1},
      {{}, {{1, not_a_number}, {2, 5}, {4, 1}}, {}, 4},
  }));
  std::string at_steps;
  for (const auto& [step, value] : given.values) at_steps += std::to_string(step) + ",";
  command.sets = given.settings;
  set({"early_stop.window=2", "checkpoint.at_steps=[" + at_steps + "]"});
  set({"train.max_steps=" + std::to_string(given.stops_at ? 30 : given.values.rbegin()->first)});
  results(given.values);
  finish();
  const auto ended = last<events::trial_ended>();
  CHECK(ended.outcome == (given.stops_at ? trial_outcome::early_stopped : trial_outcome::completed));
  CHECK(ended.step == given.values.rbegin()->first);
  CHECK(ended.best.value().step == given.best);
}

TEST_CASE_METHOD(stalling_run, "a stop is carried out though the trainer hangs and a decoder crashes meanwhile") {
  set({"decoder.test={}", "train.max_steps=1000"});
  start().hold("evaler.test");
  run->pass(std::chrono::seconds{1});
  run->freeze("trainer");
  run->release("evaler.test");
  run->settle();
  run->kill("decoder.test");
  CHECK(run->run() == run_outcome::completed);
  CHECK(last<events::job_lost>().job.text() == "decoder.test");
  CHECK(last<events::trial_ended>().step == 30);
}

TEST_CASE_METHOD(stalling_run, "a stop ends the trial as if training had ended there, however far the trainer got") {
  set({"decoder.test={}"});
  start_with_slow_judge();
  CHECK(last<events::decode_done>().step == 70);
  CHECK(run->run() == run_outcome::completed);
  CHECK(last<events::discarded>().after_step == 30);
  CHECK(last<events::trial_ended>().outcome == trial_outcome::early_stopped);
  CHECK(last<events::trial_ended>().best == score{10, 1});
  CHECK(on_disk() == steps{10, 20, 30});
  CHECK(disk.list(in_run("trials/0/decodes/test")).back() == "step-00000030.jsonl");

  run_fixture short_run;
  short_run.finish();
  CHECK(weights() == short_run.weights());
}

TEST_CASE_METHOD(stalling_run, "a job that had skipped the step of the stop processes it after all") {
  set({"decoder.test.mode=latest"});
  start().hold("decoder.test");
  run->hold("evaler.test");
  run->settle();
  run->release("decoder.test");
  run->settle();
  run->release("evaler.test");
  run->run();
  CHECK(steps_of<events::decode_done>() == steps{70, 30});
}

TEST_CASE_METHOD(stalling_run, "a stop overrides a later divergence or failure") {
  set({"recovery.max_trials=0"});
  SECTION("divergence") { losses({{45, not_a_number}}); }
  SECTION("failure") {
    lines.loss = [](const step_plan& plan, const job_setup&) {
      return plan.step == 45 ? throw std::runtime_error{"boom"} : 0.1;
    };
  }
  start_with_slow_judge();
  CHECK(all<events::trial_ended>().empty());
  CHECK(run->run() == run_outcome::completed);
  CHECK(last<events::trial_ended>().step == 30);
}

TEST_CASE_METHOD(stalling_run, "a stop voids the rollbacks after it") {
  set({"recovery.max_trials=1"});
  losses({{45, not_a_number}});
  start_with_slow_judge();
  run->run();
  set({"early_stop.window=1000"});
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::trial_ended>().step == 70);
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "the early stopper remembers its best across a kill") {
  set({"train.max_steps=20000", "checkpoint.every_steps=1000", "early_stop.window=4000", "train.log_every=1000"});
  lines.metrics = [](const script::examination& seen) {
    return metric_map{{"loss", -static_cast<double>(std::min<step_number>(seen.step, 9000))}};
  };
  start();
  run_to<events::eval_done>(10000);
  finish();
  CHECK(last<events::trial_ended>().step == 14000);
  CHECK(last<events::trial_ended>().best.value().step == 9000);
}

TEST_CASE_METHOD(stalling_run, "killed between the result and the stop, the run stops at the same step") {
  start();
  run_to<events::eval_done>(30);
  finish();
  CHECK(last<events::trial_ended>().step == 30);
  CHECK(steps_of<events::eval_done>() == steps{10, 20, 30});
}

}  // namespace
}  // namespace troupe::testing
