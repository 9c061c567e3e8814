#include "runtime/coordinator/startup/run_advice.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/base/text.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using assignment_list = std::vector<std::string>;

/// Of 1,000 steps.
run_plan advised_plan(const assignment_list& assignments) {
  run_plan plan{.config = run_config_with("[evaler.train]\n", assignments)};
  plan.inspections[inspection_key(plan.config.first())].found.data["train"].file_rows = 100;
  return plan;
}

TEST_CASE("a setting that has no effect is warned of, and its neighbour that has one is not") {
  const auto [key, idle, working, other] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"optimizer.schedule.decay_steps", "999", "1000", "optimizer.schedule.kind=cosine"},
      {"optimizer.schedule.decay_steps", "899", "900", "optimizer.schedule={kind='polynomial', warmup_steps=100}"},
      {"optimizer.schedule.warmup_steps", "1001", "1000", "seed=0"},
      {"optimizer.schedule.milestones", "[1000]", "[999]", "optimizer.schedule.kind=multi_step"},
      {"optimizer.learning_rate", "0", "1e-9", "seed=0"},
      {"optimizer.decouple_regularization", "true", "false", "seed=0"},
      {"optimizer.params.dampening", "0.5", "0", "optimizer.name=sgd"},
      {"task.dropout", "0.5", "0", "task.hidden=[]"},
      {"decoder.train.beam_size", "8", "4", "seed=0"},
      {"checkpoint.at_steps", "[5, 1001]", "[5, 1000]", "seed=0"},
      {"early_stop.window", "998", "997", "checkpoint.every_steps=1"},
      {"recovery.begin_steps", "10", "0", "seed=0"},
      {"recovery.begin_steps", "1001", "1000", "recovery.loss_upper_bound=5"},
      {"sweep.asha.min_steps", "1000", "999", "sweep.space.seed=[1, 2]"},
      {"train.threads", "5", "4", "seed=0"},
      {"train.replicas", "8", "4", "seed=0"},
  }));
  const assignment_list warnings = setting_warnings(advised_plan({other, key + "=" + idle}), {}, 4);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Catch::Matchers::StartsWith("--set " + key + "=" + idle + ": " + key + ": "));
  CHECK(setting_warnings(advised_plan({other, key + "=" + working}), {}, 4) == assignment_list{});
}

TEST_CASE("a data set that nothing uses is warned of") {
  CHECK_THAT(joined(setting_warnings(advised_plan({"data.test={inputs='a', targets='b'}"}), {}, 4)),
             ContainsSubstring("data.test: nothing uses it"));
}

TEST_CASE("a sweep that is made longer is told of each trial's own schedule") {
  const run_plan plan = advised_plan({"optimizer.schedule.kind=cosine", "sweep.space.seed=[1, 2]"});
  CHECK(setting_warnings(plan, {}, 4).empty());
  run_state begun;
  begun.trials[1].started = events::trial_started{};
  begun.trials[1].started->decay_steps = 400;
  CHECK_THAT(
      joined(setting_warnings(plan, begun, 4)),
      ContainsSubstring("in trial 1, the learning rate is 0 after step 400, so steps 401 to 1000 learn nothing"));
}

TEST_CASE("replicas that cannot fit in memory are refused, unless nodes may join") {
  run_plan plan = advised_plan({"train.replicas=64"});
  const auto error_with = [&](std::int64_t gibibytes) {
    return input_error_of([&] { check_replicas_fit(plan, gibibytes << 30); });
  };
  CHECK_THAT(error_with(3), ContainsSubstring("train.replicas: 64 processes need over 4.0 GiB"));
  CHECK(error_with(4).empty());
  plan.listens = true;
  CHECK(error_with(3).empty());
}

}  // namespace
}  // namespace troupe::testing
