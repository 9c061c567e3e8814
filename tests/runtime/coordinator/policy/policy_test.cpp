#include <catch2/catch_all.hpp>

#include "runtime/coordinator/policy/early_stopping.hpp"
#include "runtime/coordinator/policy/restart_budget.hpp"
#include "runtime/coordinator/policy/retention.hpp"
#include "runtime/coordinator/policy/successive_halving.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/core/config/run_length.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

using steps = std::vector<step_number>;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

TEST_CASE("early stopping: the best step after each result, and where it stops") {
  struct row {
    early_stop_config rule;
    bool maximise;
    std::vector<score> results;
    steps best;  // 0: none.
    step_number stops_at;
  };
  const row given = GENERATE(values<row>({
      {{2, 1, 0}, false, {{1, 10}, {2, 5}, {3, 4}, {5, 4}}, {1, 2, 2, 2}, 5},
      {{2, 1, 6}, false, {{1, 10}, {2, 5}, {3, 4}, {5, 4}, {6, 4}}, {1, 2, 2, 2, 2}, 6},
      {{2, 1, 0}, true, {{1, 0}, {2, 1}, {3, 2.5}, {5, 2}, {6, 1}}, {1, 1, 3, 3, 3}, 6},
      {{2, 1, 0}, false, {{1, 10}, {2, 9.5}, {3, 8.9}}, {1, 1, 3}, 0},
      {{2, 0, 0}, false, {{1, 5}, {2, 5}, {4, 5}}, {1, 1, 1}, 4},
      {{2, 0, 0}, false, {{1, not_a_number}, {2, 5}, {4, 1}}, {0, 2, 4}, 0},
      {{2, 0, 0}, false, {{1, 5}, {4, -bounds::infinity}}, {1, 1}, 4},
  }));
  early_stopping rule{{.maximise = given.maximise}, given.rule};
  steps best;
  for (const score& result : given.results) {
    CHECK(rule.stops_at(result) == (result.step == given.stops_at));
    best.push_back(rule.best_step().value_or(0));
  }
  CHECK(best == given.best);
}

TEST_CASE("restarts come at once, then after 0.1 s, doubling up to a minute") {
  restart_budget budget{13};
  std::vector<double> delays;
  while (const auto delay = budget.on_failure(std::nullopt).delay) delays.push_back(to_seconds(*delay));
  CHECK_THAT(delays, Catch::Matchers::Approx(
                         std::vector{0.0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 60.0, 60.0}));
}

TEST_CASE("an error at the same step twice is final, even with a crash or a checkpoint between") {
  restart_budget budget{10};
  CHECK(budget.on_failure(7).delay);
  CHECK(budget.on_failure(8).delay);
  CHECK(budget.on_failure(std::nullopt).delay);
  budget.on_progress();
  CHECK(!budget.on_failure(8).delay);
}

TEST_CASE("going on from further than before is progress, and after a rollback every step is further") {
  const bool rolled_back = GENERATE(false, true);
  restart_budget budget{1};
  for (const step_number step : {30, 40}) {
    CHECK(budget.on_failure(std::nullopt).delay);
    budget.on_resumed(step);
  }
  if (rolled_back) budget.on_rolled_back();
  CHECK(budget.on_failure(std::nullopt).delay);
  budget.on_resumed(20);
  CHECK(budget.on_failure(std::nullopt).delay.has_value() == rolled_back);
}

TEST_CASE("retention spares the newest judged, the best, the needed and the unjudged") {
  trial_state state;
  for (const step_number step : {0, 10, 20, 30, 40, 50}) state.checkpoints[step] = {};
  state.gains = {{10, 0}};
  CHECK(expired_checkpoints(state, {.keep = 2, .judged_through = 50}) == steps{0, 20, 30});
  CHECK(expired_checkpoints(state, {.keep = 1, .judged_through = 30}) == steps{0, 20});
  CHECK(expired_checkpoints(state, {.keep = 2, .judged_through = 50, .needed = {20}}) == steps{0, 30});
  CHECK(expired_checkpoints(state, {.keep = {}, .judged_through = 50}).empty());
  CHECK(expired_checkpoints(state, {.keep = 1, .judged_through = 50}) == steps{0, 20, 30});
  CHECK(expired_checkpoints(state, {.keep = 1, .judged_through = 50, .may_continue = false}) == steps{0, 20, 30, 40});
  for (const step_number step : {45, 52, 57}) state.checkpoints[step] = {.kind = checkpoint_kind::resume};
  CHECK(expired_checkpoints(state, {.keep = {}, .judged_through = 50}) == steps{45, 52});
}

TEST_CASE("run length: batches, epoch and steps") {
  const auto [rows, settings, batches, epoch, last] = GENERATE(table<int, std::string, int, int, int>({
      {100, "max_steps=2", 2, 1, 2},
      {100, "max_epochs=0.04", 4, 1, 4},
      {100, "max_epochs=0.07", 7, 1, 7},
      {100, "max_steps=2, update_frequency=2", 4, 1, 2},
      {100, "max_steps=5, max_epochs=0.03", 3, 1, 3},
      {10, "max_epochs=0.25", 3, 1, 3},
      {10, "max_steps=25", 25, 3, 25},
      {10, "max_epochs=1, update_frequency=4", 10, 1, 3},
  }));
  const run_length length{config_with({"train={batch_size=1, " + settings + "}"}), {{"train", {.file_rows = rows}}}};
  batch_number taken = 0;
  for (step_number step = 0; step < length.last_step(); ++step) taken += length.batches_in_step(taken);
  CHECK(length.last_step() == last);
  CHECK(taken == batches);
  CHECK(length.epoch_after(taken) == epoch);
}

TEST_CASE("drop_last leaves out a short batch, and is refused if that leaves none") {
  CHECK(batches_in({.batch_size = 6}, "train", 20) == 4);
  CHECK(batches_in({.batch_size = 6, .drop_last = true}, "train", 20) == 3);
  CHECK_THROWS_AS(batches_in({.batch_size = 6, .drop_last = true}, "train", 5), input_error);
}

TEST_CASE("rungs are at min_steps times powers of the factor, below the last step") {
  CHECK(rungs_below(900, {100, 3}) == steps{100, 300});
  CHECK(rungs_below(901, {100, 3}) == steps{100, 300, 900});
}

TEST_CASE("successive halving agrees with counting the better results, in any order and with ties") {
  const std::uint64_t seed = GENERATE(range(0, 50));
  INFO("seed " << seed);
  random_stream random{seed};
  const auto factor = static_cast<std::int64_t>(2 + random.below(3));
  const bool maximise = random.below(2) == 0;
  successive_halving halving{{1, factor}, maximise};
  std::vector<std::pair<double, std::int64_t>> seen;
  for (const std::int64_t trial : permutation(40, seed)) {
    const auto value = static_cast<double>(random.below(8));
    const auto own = seen.emplace_back(maximise ? -value : value, trial);
    const auto rank = 1 + std::ranges::count_if(seen, [&](const auto& other) { return other < own; });
    REQUIRE(halving.promotes(static_cast<trial_id>(trial), {1, value}) ==
            (rank <= (std::ssize(seen) + factor - 1) / factor));
  }
  CHECK(!halving.promotes(0, {2, not_a_number}));
}

}  // namespace
}  // namespace troupe::testing
