#include <catch2/generators/catch_generators.hpp>

#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;

/// The evaler has loaded its data before training starts, and then the test moves each on by hand.
struct paced_run : run_fixture {
  void start_with_idle_evaler() {
    start().hold("trainer");
    run->settle();
  }

  void train_to(step_number step) {
    run->release("trainer");
    run_to<events::checkpoint_saved>(step);
    run->hold("trainer");
    run->settle();
  }

  steps offered() const {
    steps found;
    for (const std::string& text : run->messages())
      if (text.starts_with("checkpoint_saved"))
        found.push_back(json::parse(text.substr(text.find('{')))["checkpoint"]["step"]);
    return found;
  }
};

TEST_CASE_METHOD(run_fixture,
                 "300 steps with a checkpoint every 100 give three evaluations and exports, and one final") {
  set({"train.max_steps=300", "checkpoint.every_steps=100", "export.keep_latest=3"});
  CHECK(finish() == run_outcome::completed);
  CHECK(steps_of<events::eval_done>() == steps{100, 200, 300});
  CHECK(exported("step-") == steps{100, 200, 300});
  CHECK(exported("final") == steps{300});
  CHECK(disk.contents(in_run("best/model.safetensors")) == weights("best"));
}

TEST_CASE_METHOD(run_fixture, "only the newest keep_latest exports stay") {
  set({"export.keep_latest=2"});
  finish();
  CHECK(disk.list(in_run(layout::exports(0))) ==
        std::vector<std::string>{"best", "final", "step-00000020", "step-00000030"});
}

TEST_CASE_METHOD(run_fixture, "a last step off the grid is saved and evaluated, and the run ends without any wait") {
  set({"train.max_steps=130", "checkpoint.every_steps=100"});
  start().settle();
  CHECK(run->result());
  CHECK(steps_of<events::eval_done>() == steps{100, 130});
}

TEST_CASE_METHOD(run_fixture, "a clean end is: save, evaluate, decode, export final") {
  set({"train.max_steps=10", "decoder.test={}"});
  finish();
  std::vector<std::string_view> order;
  for (const event& fact : run->journalled())
    if (fact.as<events::eval_done>() || fact.as<events::decode_done>() || fact.as<events::trial_ended>() ||
        (fact.as<events::exported>() && fact.as<events::exported>()->name == "final"))
      order.push_back(fact.name());
  std::sort(order.begin(), order.begin() + 2);
  CHECK(order == std::vector<std::string_view>{"decode_done", "eval_done", "exported", "trial_ended"});
  CHECK(disk.list(in_run("trials/0/decodes/test")) == std::vector<std::string>{"step-00000010.jsonl"});
}

TEST_CASE_METHOD(paced_run, "checkpoints A, A and B give two evaluations") {
  set({"train.max_steps=20"});
  start_with_idle_evaler();
  train_to(10);
  run->tell_supervisor("trainer", checkpoint_written{{0, trainer_job, 1}, 2, {10}});
  run->tell_worker("evaler.test", checkpoint_saved{{0, job_named("evaler.test"), 1}, {10}});
  run->release("trainer");
  CHECK(run->run() == run_outcome::completed);
  CHECK(steps_of<events::eval_done>() == steps{10, 20});
  CHECK(std::ranges::count_if(run->messages(), [](const std::string& text) { return text.starts_with("eval_done"); }) ==
        2);
}

TEST_CASE_METHOD(paced_run, "training goes on while an evaluation runs") {
  start_with_idle_evaler();
  run->hold("evaler.test");
  train_to(30);
  CHECK(offered() == steps{10});
  CHECK(all<events::eval_done>().empty());
}

TEST_CASE_METHOD(paced_run,
                 "in latest mode, of the checkpoints that arrive during an evaluation only the newest is taken") {
  set({"evaler.test.mode=latest", "train.max_steps=100"});
  start_with_idle_evaler();
  run->hold("evaler.test");
  train_to(40);
  run->release("evaler.test");
  run->settle();
  CHECK(steps_of<events::eval_done>() == steps{10, 40});
  CHECK(steps_of<events::checkpoint_skipped>() == steps{20, 30});
}

TEST_CASE_METHOD(paced_run, "the throttle runs from start to start") {
  const auto [throttle, takes, waits] =
      GENERATE(table<int, std::chrono::seconds, std::chrono::seconds>({{123, 12s, 111s}, {10, 15s, 0s}}));
  set({"evaler.test.throttle_secs=" + std::to_string(throttle), "train.max_steps=100"});
  start_with_idle_evaler();
  run->hold("evaler.test");
  train_to(20);
  run->pass(takes);
  run->release("evaler.test");
  if (waits > 0s) {
    run->pass(waits - 1ms);
    CHECK(offered() == steps{10});
  }
  run->pass(1ms);
  CHECK(offered() == steps{10, 20});
}

TEST_CASE_METHOD(paced_run, "the last checkpoint ignores the throttle") {
  set({"evaler.test.throttle_secs=1e6"});
  start_with_idle_evaler();
  run->release("trainer");
  run->settle();
  CHECK(run->result());
  CHECK(steps_of<events::eval_done>() == steps{10, 30});
}

TEST_CASE_METHOD(paced_run, "start_delay_secs holds the first evaluation back, but not past the last checkpoint") {
  set({"evaler.test.start_delay_secs=60"});
  start_with_idle_evaler();
  train_to(10);
  run->pass(59s);
  CHECK(offered().empty());
  SECTION("the delay runs out") {
    run->pass(1s);
    CHECK(offered() == steps{10});
  }
  SECTION("training ends") {
    train_to(30);
    CHECK(steps_of<events::eval_done>() == steps{10, 20, 30});
  }
}

TEST_CASE_METHOD(paced_run, "the trainer waits, and says so, only when max_backlog checkpoints are waiting") {
  set({"evaler.test.max_backlog=2", "train.max_steps=100"});
  start_with_idle_evaler();
  run->hold("evaler.test");
  run->release("trainer");
  run->settle();
  CHECK(steps_of<events::checkpoint_saved>() == steps{0, 10, 20, 30});
  CHECK_THAT(last<events::job_status>().text, ContainsSubstring("waiting for evaler.test"));
  run->release("evaler.test");
  CHECK(run->run() == run_outcome::completed);
}

TEST_CASE_METHOD(run_fixture, "best needs a strict gain") {
  results({{10, 0.5}, {20, 0.5}, {30, 0.4}});
  finish();
  CHECK(exported("best") == steps{10, 30});
}

TEST_CASE_METHOD(run_fixture, "the best survives a kill") {
  results({{10, 0.1}, {20, 0.9}, {30, 0.8}});
  set({"checkpoint.keep=1"});
  start();
  run_to<events::exported>(10);
  const std::string best = weights("best");
  finish();
  CHECK(exported("best") == steps{10});
  CHECK(weights("best") == best);
  CHECK(last<events::trial_ended>().best == score{10, 0.1});
  CHECK(on_disk() == steps{10, 30});
}

TEST_CASE_METHOD(paced_run, "a slow evaler that is killed still gives every checkpoint one result, whatever keep is") {
  set({"checkpoint.keep=2", "train.max_steps=60", "evaler.slow.data=test", "objective.metric=evaler.test/loss"});
  start_with_idle_evaler();
  run->hold("evaler.slow");
  train_to(50);
  CHECK(on_disk() == steps{10, 20, 30, 40, 50});
  run->kill("evaler.slow");
  run->release("evaler.slow");
  run->release("trainer");
  run->run();
  steps slow;
  for (const events::eval_done& done : all<events::eval_done>())
    if (done.job.text() == "evaler.slow") slow.push_back(done.step);
  CHECK(slow == steps{10, 20, 30, 40, 50, 60});
  CHECK(run->violations().empty());
  CHECK(on_disk() == steps{50, 60});
}

TEST_CASE_METHOD(run_fixture, "a result that is empty or lacks the objective fails the job, and says what it had") {
  const auto [metrics, cause] = GENERATE(table<metric_map, std::string>(
      {{metric_map{}, "its result is empty"},
       {metric_map{{"bleu", 1}, {"wer", 2}}, "lacks the objective `loss`; it reported bleu, wer"}}));
  lines.metrics = [reported = metrics](const script::examination&) { return reported; };
  CHECK(finish() == run_outcome::failed);
  CHECK_THAT(last<events::trial_ended>().reason, ContainsSubstring(cause));
  CHECK(all<events::eval_done>().empty());
}

TEST_CASE_METHOD(paced_run, "a result without a step fails the job") {
  start_with_idle_evaler();
  run->hold("evaler.test");
  train_to(10);
  run->tell_supervisor("evaler.test", eval_done{.attempt = {0, job_named("evaler.test"), 1}, .metrics = {{"loss", 1}}});
  run->settle();
  CHECK(last<events::job_lost>().reason == "its result has no step; it reported loss");
}

TEST_CASE_METHOD(run_fixture, "the trainer can run alone, and the evaler later") {
  set({"train.max_steps=50", "checkpoint.keep=1", "evaler.test.max_backlog=1"});
  command.jobs = {"trainer"};
  CHECK(finish() == run_outcome::partial);
  CHECK(on_disk() == steps{0, 10, 20, 30, 40, 50});
  CHECK(all<events::trial_ended>().empty());
  command.jobs = {"evaler.test"};
  CHECK(finish() == run_outcome::completed);
  CHECK(steps_of<events::eval_done>() == steps{10, 20, 30, 40, 50});
  CHECK(on_disk() == steps{50});
  command.jobs = {"evaler.tset"};
  CHECK_THROWS_WITH(start(), ContainsSubstring("did you mean `evaler.test`"));
}

}  // namespace
}  // namespace troupe::testing
