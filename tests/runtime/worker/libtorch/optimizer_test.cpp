// The update rules themselves are compared with PyTorch in end_to_end/test_parity.py.
#include "runtime/worker/libtorch/engine/optimizer.hpp"

#include <ATen/ATen.h>
#include <catch2/catch_all.hpp>

#include "runtime/worker/libtorch/rules/learning_rate.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::Approx;
using Catch::Matchers::ContainsSubstring;
using numbers = std::vector<double>;

/// Two weights, A and B, after one step. A gradient of NaN stands for none.
numbers after_a_step(const std::string& settings, numbers weights, const numbers& gradients,
                     step_number steps_made = 0) {
  const optimizer_config config = config_with({"optimizer={" + settings + "}"}).torch().optimizer;
  named_tensors parameters;
  for (const char* name : {"A", "B"})
    parameters.emplace_back(name, at::full({1}, weights.at(parameters.size())).set_requires_grad(true));
  optimizer updates{config, parameters};
  for (std::size_t index = 0; index < 2; ++index)
    if (!std::isnan(gradients[index])) parameters[index].second.mutable_grad() = at::full({1}, gradients[index]);
  updates.step(learning_rate_after(steps_made, config.learning_rate, config.schedule));
  return {parameters[0].second.item<double>(), parameters[1].second.item<double>()};
}

/// The gradients as the update saw them.
numbers applied(const std::string& settings, const numbers& weights, const numbers& gradients) {
  const numbers after = after_a_step("name='sgd', learning_rate=1, " + settings, weights, gradients);
  return {weights[0] - after[0], weights[1] - after[1]};
}

TEST_CASE("one norm is taken over the whole model, and each group is scaled by its own clip") {
  CHECK_THAT(applied("gradient_clip=2", {0, 0}, {3, 4}), Approx(numbers{1.2, 1.6}));
  CHECK_THAT(applied("gradient_clip=2, group.b={match=['B'], gradient_clip=20}", {0, 0}, {3, 4}),
             Approx(numbers{1.2, 4}));
  CHECK_THAT(applied("gradient_clip=2, group.b={match=['B'], gradient_clip=4.5}", {0, 0}, {3, 4}),
             Approx(numbers{1.2, 3.6}));
  CHECK_THAT(applied("gradient_clip=2, group.b={match=['B'], gradient_clip=inf}", {0, 0}, {3, 4}),
             Approx(numbers{1.2, 4}));
  CHECK_THAT(applied("gradient_clip=2", {0, 0}, {3e30, 4e30}), Approx(numbers{1.2, 1.6}));
}

TEST_CASE("penalties add their gradients, before the clip") {
  CHECK_THAT(applied("l1=0.5", {2, -3}, {0, 0}), Approx(numbers{0.5, -0.5}));
  CHECK_THAT(applied("l2=0.1", {2, -3}, {0, 0}), Approx(numbers{0.2, -0.3}));
  CHECK_THAT(applied("l2=1, gradient_clip=1", {3, 4}, {0, 0}), Approx(numbers{0.6, 0.8}));
}

TEST_CASE("a decoupled penalty is a plain step, untouched by the optimizer and the clip") {
  const numbers none = GENERATE(numbers{0, 0}, numbers{NAN, NAN});
  CHECK_THAT(after_a_step("learning_rate=0.1, l2=0.25", {2, 2}, none), Approx(numbers{1.9, 1.9}));
  CHECK_THAT(after_a_step("learning_rate=0.1, l2=0.25, gradient_clip=1e-9, decouple_regularization=true", {2, 2}, none),
             Approx(numbers{1.95, 1.95}));
}

TEST_CASE("a multiplier scales the scheduled rate, and 0 freezes the group") {
  const std::string halving =
      "name='sgd', learning_rate=0.1, schedule={kind='exponential', factor=0.5, decay_steps=10}, ";
  CHECK_THAT(after_a_step(halving + "group.a={match=['A'], learning_rate_multiplier=2}", {0, 0}, {1, 1}, 20),
             Approx(numbers{-0.05, -0.025}));
  CHECK(after_a_step("l2=1, gradient_noise_std=1, group.a={match=['A'], learning_rate_multiplier=0}", {2, 2}, {1, 1})
            .at(0) == 2);
}

TEST_CASE("noise is added after the clip, with the standard deviation asked for") {
  const at::Tensor weight = at::zeros({100'000}).set_requires_grad(true);
  optimizer updates{
      config_with({"optimizer={name='sgd', gradient_clip=1e-6, gradient_noise_std=0.5}"}).torch().optimizer,
      {{"w", weight}}};
  weight.mutable_grad() = at::ones_like(weight);
  updates.step(1);
  CHECK_THAT(weight.std().item<double>(), Catch::Matchers::WithinAbs(0.5, 0.01));
  CHECK_THAT(weight.mean().item<double>(), Catch::Matchers::WithinAbs(0, 0.01));
}

TEST_CASE("a pattern that matches nothing, or a tensor in two groups, is refused") {
  const at::Tensor tied = at::zeros({1}).set_requires_grad(true);
  const auto error = [&](const std::string& groups) {
    return input_error_of([&] {
      optimizer{config_with({"optimizer.group={" + groups + "}"}).torch().optimizer,
                {{"in.weight", tied}, {"out.weight", tied}}};
    });
  };
  CHECK_THAT(error("a={match=['in.*', 'fc9.*']}"), ContainsSubstring("`fc9.*` matches no parameter"));
  CHECK_THAT(error("a={match=['in.*']}, b={match=['out.*']}"),
             ContainsSubstring("the tensor out.weight is in the group a too"));
}

}  // namespace
}  // namespace troupe::testing
