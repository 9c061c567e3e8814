#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <catch2/catch_all.hpp>

#include "runtime/worker/data/tokens.hpp"
#include "runtime/worker/libtorch/tasks/beam_search.hpp"
#include "runtime/worker/libtorch/tasks/built_in.hpp"

namespace troupe::testing {
namespace {

using tokens = std::vector<std::int64_t>;

TEST_CASE("a wider beam finds the sequence that greedy search misses, while other rows finish and drop out") {
  constexpr std::int64_t a = first_plain_token;
  constexpr std::int64_t b = a + 1;
  // The next token's probability, by row and last token.
  const at::Tensor odds = at::zeros({3, b + 1, b + 1});
  const auto set = [&](std::int64_t row, std::int64_t last, std::int64_t next, double odd) {
    odds[row][last][next] = odd;
  };
  set(0, start_token, end_token, 1);
  set(1, start_token, a, 0.6), set(1, start_token, b, 0.4);
  set(1, a, end_token, 0.4), set(1, a, a, 0.3), set(1, a, b, 0.3), set(1, b, end_token, 1);
  set(2, start_token, a, 1), set(2, a, a, 1);

  const auto search = [&](std::int64_t width) {
    at::Tensor rows = at::arange(3);
    const beam_step step = [&](const at::Tensor& last, const at::Tensor& parents) {
      rows = rows.index_select(0, parents);
      return odds.index({rows, last}).log();
    };
    return beam_search(step, {.rows = 3, .width = width, .longest = 4}, at::kCPU);
  };
  CHECK(search(1) == std::vector<tokens>{{}, {a}, {a, a, a, a}});
  CHECK(search(2) == std::vector<tokens>{{}, {b}, {a, a, a, a}});
  CHECK(search(20) == search(2));
}

TEST_CASE("a sequence's loss and decode do not depend on what it is batched with") {
  at::manual_seed(0);
  const auto model = make_seq2seq(
      {.source_tokens = "words", .target_tokens = "words", .width = 16, .layers = 2},
      {.outputs = 7, .source_tokens = {"a", "b", "c"}, .target_tokens = {"x", "y", "z"}, .longest_target = 2});
  model->set_training(false);
  const at::NoGradGuard no_grad;
  for (const auto& [name, weight] : model->parameters()) weight.mul_(4);
  const at::Tensor rows = at::tensor(tokens{4, 2, 0, 0, 5, 6, 4, 2, 6, 6, 2, 0}).view({3, 4});
  const batch together{.inputs = rows, .targets = rows, .rows = 3};
  double loss_sum = 0;
  std::vector<std::string> decoded;
  for (std::int64_t row = 0; row < 3; ++row) {
    const at::Tensor own = rows[row].masked_select(rows[row] != 0).unsqueeze(0);
    const weighted_mean loss = model->loss({.inputs = own, .targets = own, .rows = 1});
    loss_sum += loss.mean.item<double>() * loss.weight;
    decoded.push_back(model->decode({.inputs = own, .rows = 1}, 3).at(0));
  }
  CHECK(model->loss(together).weight == 9);
  CHECK_THAT(model->loss(together).mean.item<double>(), Catch::Matchers::WithinRel(loss_sum / 9, 1e-5));
  CHECK(model->decode(together, 3) == decoded);
}

}  // namespace
}  // namespace troupe::testing
