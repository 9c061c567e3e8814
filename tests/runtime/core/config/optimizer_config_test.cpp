#include <catch2/catch_all.hpp>

#include "runtime/worker/libtorch/rules/learning_rate.hpp"
#include "runtime/worker/libtorch/rules/loss_scaler.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

update_rule merged(const std::string& group) {
  return config_with({"optimizer={name='rmsprop', params={eps=10, alpha=0.5}, gradient_clip=2, gradient_noise_std=0.1}",
                      "optimizer.group.g={match=['*']" + group + "}"})
      .torch()
      .optimizer.groups.at(0)
      .rule;
}

TEST_CASE("a group inherits what it leaves out, and params only with neither name nor params") {
  CHECK(merged("") == update_rule{"rmsprop", {{"eps", 10}, {"alpha", 0.5}}, 1, 2, 0.1});
  CHECK(merged(", params={alpha=0.2}") == update_rule{"rmsprop", {{"alpha", 0.2}}, 1, 2, 0.1});
  CHECK(merged(", name='rmsprop'") == update_rule{"rmsprop", {}, 1, 2, 0.1});
  CHECK(merged(", name='adadelta', params={rho=0.5}, gradient_clip=20, learning_rate_multiplier=2") ==
        update_rule{"adadelta", {{"rho", 0.5}}, 2, 20, 0.1});
}

TEST_CASE("a group inherits or overrides decoupling") {
  const auto decoupled = [](bool global, std::optional<bool> group) {
    return merge({.decouple_regularization = global}, {.decouple_regularization = group}).decouple_regularization;
  };
  CHECK(!decoupled(true, false));
  CHECK(decoupled(true, std::nullopt));
  CHECK(decoupled(false, true));
}

TEST_CASE("optimizer settings that cannot be right are refused") {
  const auto [settings, message] = GENERATE(table<std::string, std::string>({
      {"group.g={match=['*'], learning_rate=1}", "use `learning_rate_multiplier`"},
      {"group.g={match=['*'], schedule={}}", "one schedule"},
      {"group.g={}", "match"},
      {"learning_rate_multiplier=2", "only a group"},
      {"gradient_clip=0", "above 0"},
      {"group.g={match=['*'], gradient_clip=0}", "above 0"},
      {"name='RMSPropOptimizer'", "name = \"rmsprop\""},
      {"name='GradientDescentOptimizer'", "name = \"sgd\""},
      {"name='rmsprop', params={decay=0.9}", "use PyTorch's `alpha`"},
      {"params={epsilon=1e-7}", "use PyTorch's `eps`"},
      {"params={momentum=0.9}", "adam has no such parameter"},
      {"params={betas=[0.9, 1]}", "below 1"},
      {"params={eps=-1}", "at least 0"},
      {"name='adadelta', params={rho=1.5}", "at most 1"},
      {"name='sgd', params={nesterov=true}", "needs momentum"},
      {"schedule={kind='inverse_sqrt'}", "needs a warm-up"},
      {"schedule={kind='cosine', factor=0.5}", "applies only with"},
      {"schedule={kind='multi_step'}", "milestones"},
  }));
  const std::string assignment = "optimizer={" + settings + "}";
  CHECK_THAT(input_error_of([&] { config_with({assignment}); }), ContainsSubstring(message));
}

TEST_CASE("schedules give the rates of their formulas") {
  const auto [schedule, made, rate] = GENERATE(table<std::string, step_number, double>({
      {"", 500, 0.1},
      {"warmup_steps=4", 0, 0.025},
      {"warmup_steps=4", 3, 0.1},
      {"kind='multi_step', milestones=[100]", 99, 0.1},
      {"kind='multi_step', milestones=[100]", 100, 0.01},
      {"kind='multi_step', milestones=[100], warmup_steps=50", 100, 0.01},
      {"kind='exponential', factor=0.96, decay_steps=100", 50, 0.097980},
      {"kind='exponential', factor=0.96, decay_steps=100, staircase=true", 199, 0.096},
      {"kind='exponential', factor=0.5, decay_steps=10", 20, 0.025},
      {"kind='polynomial', end_rate=0.01, power=0.5, decay_steps=100", 50, 0.073640},
      {"kind='polynomial', end_rate=0.01, decay_steps=100", 500, 0.01},
      {"kind='cosine', decay_steps=100", 50, 0.05},
      {"kind='cosine', decay_steps=100, warmup_steps=10", 60, 0.05},
      {"kind='inverse_sqrt', warmup_steps=100", 400, 0.05},
  }));
  const trial_config config = config_with({"optimizer.schedule={" + schedule + "}"});
  CHECK_THAT(learning_rate_after(made, 0.1, config.torch().optimizer.schedule), WithinAbs(rate, 1e-6));
}

TEST_CASE("an overflow halves the loss scale, and is a bad step only at scale 1") {
  loss_scaler scaler;
  for (int halving = 0; halving < 16; ++halving) REQUIRE(scaler.observe(false));
  CHECK(scaler.scale == 1);
  CHECK(!scaler.observe(false));
  for (int step = 1; step < loss_scaler::growth_interval; ++step) scaler.observe(true);
  CHECK(scaler.scale == 1);
  scaler.observe(true);
  CHECK(scaler.scale == 2);
}

}  // namespace
}  // namespace troupe::testing
