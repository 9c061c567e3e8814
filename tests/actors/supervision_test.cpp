#include <catch2/generators/catch_generators.hpp>

#include "runtime/core/base/errors.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;

TEST_CASE_METHOD(run_fixture, "a crashed job is restarted alone, and the run ends with the same weights") {
  const std::string job = GENERATE("trainer", "evaler.test", "decoder.test");
  set({"decoder.test={}", "train.max_steps=60"});
  start();
  run_to<events::progress>(25);
  run->kill(job);
  CHECK(run->run() == run_outcome::completed);
  CHECK(all<events::job_started>().size() == 4);
  CHECK(last<events::job_started>().job.text() == job);
  CHECK(last<events::job_started>().attempt == 2);
  CHECK(last<events::job_lost>().action == "restarting it");
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "messages from an older attempt are dropped") {
  set({"train.max_steps=60"});
  start();
  run_to<events::checkpoint_saved>(10);
  run->kill("trainer");
  run_to_next<events::job_started>();
  run->hold("trainer");
  run->settle();
  const std::size_t before = run->journalled().size();
  const attempt_id old{0, trainer_job, 1};
  run->tell_supervisor("trainer", checkpoint_written{old, 99, {20}});
  run->tell_supervisor("trainer", loss_out_of_bounds{old, 15, 15, "stale"});
  run->tell_supervisor("trainer", job_failed{old, failure_kind::task_error, 15, "stale"});
  run->settle();
  CHECK(run->journalled().size() == before);
  CHECK(!run->result());
}

TEST_CASE_METHOD(run_fixture,
                 "restarts back off, and a job out of restarts fails its trial with its checkpoints kept") {
  set({"recovery.max_restarts=3", "train.max_steps=60"});
  start();
  run_to<events::checkpoint_saved>(10);
  run->hold("trainer");
  for (int crash = 0; crash < 3; ++crash) {
    run->settle();
    run->kill("trainer");
    run_to_next<events::job_started>();
  }
  run->settle();
  run->kill("trainer");
  CHECK(run->run() == run_outcome::failed);
  std::vector<std::string> actions;
  for (const events::job_lost& lost : all<events::job_lost>()) actions.push_back(lost.action);
  CHECK(actions == std::vector<std::string>{"restarting it", "restarting it in 0.1 s", "restarting it in 0.2 s",
                                            "not restarted, because it has used up recovery.max_restarts = 3"});
  CHECK(on_disk() == steps{0, 10});

  CHECK(finish() == run_outcome::completed);
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "a new checkpoint between crashes, or a lost coordinator, uses up no budget") {
  set({"recovery.max_restarts=1", "train.max_steps=100"});
  start();
  for (const step_number step : {10, 30, 50}) {
    run_to<events::checkpoint_saved>(step);
    run->kill("trainer");
  }
  for (int kill = 0; kill < 3; ++kill) {
    start();
    run_to_next<events::job_started>();
  }
  CHECK(finish() == run_outcome::completed);
}

TEST_CASE_METHOD(run_fixture,
                 "an error that the task raises twice at one step is not retried, and its text reaches the user") {
  lines.loss = [](const step_plan& plan, const job_setup&) {
    return plan.step == 11 ? throw std::runtime_error{"shape mismatch"} : 0.1;
  };
  CHECK(finish() == run_outcome::failed);
  CHECK(all<events::job_lost>().size() == 2);
  CHECK(run->result()->reason ==
        "trainer failed at step 11 and was not restarted, because it failed twice at the same step: shape mismatch");
  CHECK(steps_of<events::eval_done>() == steps{10});
  CHECK(run->processes_started() == 3);
}

TEST_CASE_METHOD(run_fixture, "a step that blocks, or a stopped worker, is killed after the timeout and restarted") {
  const bool stopped = GENERATE(false, true);
  set({"recovery.hang_timeout_secs=40", "train.max_steps=60"});
  start();
  run_to<events::progress>(15);
  if (stopped) {
    run->freeze("trainer");
  } else {
    run->hold("trainer");
  }
  run->pass(39s);
  CHECK(all<events::job_lost>().empty());
  run->pass(7s);
  const auto lost = last<events::job_lost>();
  CHECK_THAT(lost.reason, ContainsSubstring("no progress for 40.0 s"));
  CHECK(lost.step >= 15);
  run->release("trainer");
  CHECK(run->run() == run_outcome::completed);
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "the hang clock stops while a job waits for troupe") {
  set({"recovery.hang_timeout_secs=10"});
  start().hold_writes(true);
  run->pass(1h);
  run->hold_writes(false);
  CHECK(run->run() == run_outcome::completed);
  CHECK(all<events::job_lost>().empty());
}

TEST_CASE_METHOD(run_fixture, "a run that was suspended as a whole has no job that hung") {
  const int seconds = GENERATE(602, 700, 899, 86400);
  set({"recovery.hang_timeout_secs=600"});
  start().hold_writes(true);
  run->settle();
  run->suspend(std::chrono::seconds{seconds});
  run->pass(1s);
  run->hold_writes(false);
  CHECK(run->run() == run_outcome::completed);
  CHECK(all<events::job_lost>().empty());
}

TEST_CASE_METHOD(run_fixture, "an evaluation that makes progress may take longer than the timeout") {
  set({"recovery.hang_timeout_secs=10", "evaler.test.batch_size=10", "train.max_steps=10"});
  int batches = 0;
  lines.metrics = [&](const script::examination&) {
    ++batches;
    run->hold("evaler.test");
    return metric_map{{"loss", 1}};
  };
  for (start(); !run->result() && batches < 20; run->release("evaler.test")) run->pass(8s);
  CHECK(batches == 10);
  CHECK(all<events::job_lost>().empty());
}

TEST_CASE_METHOD(run_fixture, "an interrupt at step 137 saves it, and records no partial score") {
  set({"train.max_steps=300", "checkpoint.every_steps=100", "evaler.test.batch_size=1"});
  lines.loss = [this](const step_plan& plan, const job_setup&) {
    if (plan.step == 136) run->hold("trainer");
    return 0.1;
  };
  start();
  run_to<events::eval_started>(100);
  run->hold("evaler.test");
  run->settle();
  run->interrupt();
  run->settle();
  run->release("trainer");
  run->release("evaler.test");
  CHECK(run->run() == run_outcome::interrupted);
  CHECK(last<events::checkpoint_saved>().step == 137);
  CHECK(last<events::checkpoint_saved>().kind == checkpoint_kind::resume);
  CHECK(all<events::eval_done>().empty());

  lines = {};
  finish();
  CHECK(steps_of<events::eval_done>() == steps{100, 200, 300});
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "stopping is ask, wait, kill") {
  start();
  run_to<events::progress>(5);
  run->freeze("trainer");
  run->interrupt();
  run->pass(599s);
  CHECK(!run->result());
  run->pass(2s);
  CHECK(run->result().value().outcome == run_outcome::interrupted);
  CHECK(last<events::job_lost>().action == "killed without its last save");
}

TEST_CASE_METHOD(run_fixture, "every_secs adds resume checkpoints, which are only ever continued from") {
  set({"checkpoint.every_secs=60", "checkpoint.every_steps=100", "train.max_steps=100"});
  start();
  run_to<events::progress>(15);
  run->hold("trainer");
  run->pass(61s);
  run->release("trainer");
  run_to_next<events::checkpoint_saved>();
  const auto saved = last<events::checkpoint_saved>();
  CHECK(saved.kind == checkpoint_kind::resume);
  finish();
  CHECK(steps_of<events::job_started>().at(2) == saved.step);
  CHECK(steps_of<events::eval_done>() == steps{100});
  CHECK(on_disk() == steps{0, 100});
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture,
                 "a full disk ends the run, naming the path and the bytes, with the last checkpoint whole") {
  disk.before_change = [](std::string_view operation, const path& target) {
    if (operation == "append" && target.filename().string().starts_with("step-00000020"))
      throw storage_error{"cannot write " + target.string() + ": No space left on device"};
  };
  CHECK(finish() == run_outcome::failed);
  CHECK_THAT(run->result()->reason,
             ContainsSubstring("step-00000020.safetensors") && ContainsSubstring("bytes needed"));
  disk.before_change = {};
  CHECK(finish() == run_outcome::completed);
  CHECK(all<events::checkpoint_damaged>().empty());
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "a checkpoint that cannot be removed fails no run, and is removed later") {
  set({"train.max_steps=60", "checkpoint.keep=2"});
  results({{60, 1}, {50, 2}, {40, 3}, {30, 4}, {20, 5}});
  int refusals = 0;
  disk.before_change = [&](std::string_view operation, const path& target) {
    if (operation == "remove" && target.filename() == "step-00000010.safetensors" && ++refusals <= 2)
      throw storage_error{"cannot remove " + target.string() + ": Device or resource busy"};
  };
  CHECK(finish() == run_outcome::completed);
  CHECK(refusals == 3);
  CHECK(on_disk() == steps{50, 60});
}

}  // namespace
}  // namespace troupe::testing
