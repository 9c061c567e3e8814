#include "runtime/worker/data/decode_metrics.hpp"

#include <catch2/catch_all.hpp>

#include <cmath>

namespace troupe::testing {
namespace {

/// The sum and the weight that one row adds, where the task has decoded it to `predicted`.
std::pair<double, double> decoded(const std::string& loss, const answer& target, const std::string& predicted,
                                  const std::string& metric = "accuracy") {
  std::map<std::string, weighted_sum> metrics;
  add_decoded_row({.kind = "python", .loss = loss}, target, {predicted, values_in(predicted)}, metrics);
  return {metrics.at(metric).sum, metrics.at(metric).weight};
}

TEST_CASE("a decoder's mae is over the targets' values, in any shape, and is NaN where it has no meaning") {
  CHECK(decoded("mse", {"1.7e+09", {1'700'000'050}}, "1700000047.5", "mae") == std::pair{2.5, 1.0});
  CHECK(decoded("mse", {"", {1, 2, 3, 4}}, "[[1.5, 2], [3, -4e0]]", "mae") == std::pair{8.5, 4.0});
  for (const char* text : {"[1]", "[1, 2, 3]", "about 1", "1, 2", "[1, NaN]", ""})
    CHECK(std::isnan(decoded("mse", {"", {1, 2}}, text, "mae").first));
}

TEST_CASE("a decoder's accuracy counts classes by value, and no padding") {
  const auto [target, predicted, right, of] = GENERATE(table<answer, std::string, double, double>({
      {{"-0", {-0.0}}, "0", 1, 1},
      {{"1", {1}}, "[1, 2]", 0, 1},
      {{"", {2, 0, -100, -100}}, "[2, 1, 0, 0]", 1, 2},
      {{"", {2, 0, 1}}, "[2, 0]", 2, 3},
      {{"-100", {-100}}, "0", 0, 0},
      {{"", {0.25, 0.75}}, "1", 1, 1},
      {{"250.10", {}}, "250.1", 0, 1},
      {{"cat", {}}, "cat", 1, 1},
  }));
  CHECK(decoded("cross_entropy", target, predicted) == std::pair{right, of});
}

TEST_CASE("with the task's own loss, a decoder compares texts, or values where the target has them") {
  CHECK(decoded("", {"[1, 0]", {1, 0}}, "[true,0.0]") == std::pair{1.0, 1.0});
  CHECK(decoded("", {"1", {1}}, "1.0", "token_error_rate") == std::pair{0.0, 1.0});
  CHECK(decoded("", {"007", {}}, "7") == std::pair{0.0, 1.0});
}

}  // namespace
}  // namespace troupe::testing
