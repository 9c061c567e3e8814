#include "runtime/worker/data/batch_order.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/base/random.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

using rows = std::vector<std::int64_t>;

rows joined_batches(batch_order& order, batch_number first, batch_number count) {
  rows all;
  for (batch_number batch = first; batch < first + count; ++batch)
    std::ranges::copy(order.at(batch).rows, std::back_inserter(all));
  return all;
}

TEST_CASE("each epoch has every row once, in an order of its own") {
  batch_order order{{.data = {{"a", 1}}, .batch_size = 6}, 0, {{"a", first_numbers(20)}}};
  const rows first = joined_batches(order, 0, 4);
  const rows second = joined_batches(order, 4, 4);
  CHECK(std::ranges::is_permutation(first, first_numbers(20)));
  CHECK(std::ranges::is_permutation(second, first));
  CHECK(second != first);
  CHECK(joined_batches(order, 0, 4) == first);
}

TEST_CASE("the shuffle is part of the stored format, and never changes") {
  CHECK(random_stream{0}.next() == 0xe220a8397b1dcdaf);  // SplitMix64's published first value.
  batch_order order{{.data = {{"a", 1}}, .batch_size = 8}, 0, {{"a", first_numbers(8)}}};
  CHECK(order.at(0).rows == rows{1, 7, 3, 2, 5, 0, 4, 6});
}

TEST_CASE("data sets take turns by weight, each going through its own rows, from any starting point") {
  const std::uint64_t seed = GENERATE(range(0, 30));
  INFO("seed " << seed);
  random_stream random{seed};
  const std::map<std::string, double> weights{{"a", 1 + random.below(5)}, {"b", 0.05 + random.fraction()}, {"c", 1}};
  const rows many = first_numbers(1000);
  batch_order order{{.data = weights, .batch_size = 1, .shuffle = false}, 0, {{"a", many}, {"b", many}, {"c", many}}};
  std::map<std::string, std::int64_t> turns;
  for (batch_number batch = 0; batch < 500; ++batch) {
    const batch_order::choice chosen = order.at(batch);
    REQUIRE(chosen.rows == rows{turns[chosen.data_set]++});
  }
  const double total = weights.at("a") + weights.at("b") + 1;
  for (const auto& [name, weight] : weights)
    CHECK(std::abs(static_cast<double>(turns[name]) - (500 * weight / total)) <= 1.5);
  CHECK(order.at(1'000'000'000'000).rows.size() == 1);
}

TEST_CASE("holdouts and their source share no row, whatever the seed") {
  trial_config config =
      config_with({"data.a.holdout={from='train', fraction=0.1}", "data.b.holdout={from='train', fraction=0.25}"});
  rows all;
  for (const char* name : {"a", "b", "train"})
    std::ranges::copy(rows_in_set(config, name, 100), std::back_inserter(all));
  CHECK(std::ranges::is_permutation(all, first_numbers(100)));
  const rows held = rows_in_set(config, "b", 100);
  CHECK(held.size() == 25);
  config.seed = 5;
  CHECK(rows_in_set(config, "b", 100) == held);
  CHECK_THROWS_AS(rows_in_set(config, "train", 2), input_error);
}

}  // namespace
}  // namespace troupe::testing
