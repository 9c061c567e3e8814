#include "runtime/worker/loops/spike_rule.hpp"

#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

TEST_CASE("a spike is spike_steps losses in a row above spike_factor times the median before them") {
  using found = std::optional<std::pair<step_number, step_number>>;  // Its first step and its last.
  const auto [name, steps, window, losses, expected] =
      GENERATE(table<const char*, std::int64_t, std::int64_t, std::vector<double>, found>({
          {"three in a row", 3, 3, {1, 1, 1, 4, 4, 4}, found{{4, 6}}},
          {"one noisy batch is none", 3, 3, {1, 1, 1, 9, 1, 9, 9, 1}, found{}},
          {"at the factor is not above it", 1, 3, {1, 1, 1, 3}, found{}},
          {"the window has to be full", 1, 3, {1, 1, 9, 1}, found{}},
          {"the high losses are not in their own window", 3, 1, {1, 4, 5, 6}, found{{2, 4}}},
          {"an outlier does not move the median", 1, 3, {1, 100, 1, 4}, found{{4, 4}}},
          {"an even window's median is between two", 1, 2, {1, 2, 4.6}, found{{3, 3}}},
          {"and not the lower one", 1, 2, {1, 2, 4.4}, found{}},
          {"the window moves on", 1, 2, {9, 9, 1, 1, 4}, found{{5, 5}}},
          {"a median of zero says nothing", 1, 3, {0, 0, 0, 5}, found{}},
          {"nor does a negative one", 1, 3, {-1, -1, -1, 5}, found{}},
      }));
  INFO(name);
  const recovery_config recovery{.spike_factor = 3, .spike_steps = steps, .spike_window = window};
  std::vector<score> recent;
  found first;
  for (step_number step = 1; step <= std::ssize(losses) && !first; ++step)
    if (const auto seen = note_loss(recent, {step, losses[static_cast<std::size_t>(step - 1)]}, recovery))
      first = {seen->first_step, step};
  CHECK(first == expected);
  CHECK(std::ssize(recent) <= steps + window);
}

TEST_CASE("without spike_factor no loss is remembered") {
  std::vector<score> recent;
  CHECK(!note_loss(recent, {1, 1}, {}));
  CHECK(recent.empty());
}

}  // namespace
}  // namespace troupe::testing
