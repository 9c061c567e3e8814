#include "runtime/worker/loops/replica_rules.hpp"

#include <catch2/catch_test_macros.hpp>

#include "runtime/core/base/random.hpp"

namespace troupe::testing {
namespace {

TEST_CASE("a step's values are the means over the replicas that logged them") {
  const std::vector<step_outcome> all = pooled({{{.step = 4, .loss = 1, .weight = 1, .logged = {{"a", 1}}}},
                                                {{.step = 4, .loss = 9, .weight = 1, .logged = {{"a", 2}, {"b", 7}}}},
                                                {{.step = 4}}},
                                               {.loss_upper_bound = 6});
  REQUIRE(all.size() == 1);
  CHECK(all[0].loss == 5);
  CHECK(all[0].weight == 1);
  CHECK(all[0].logged == metric_map{{"a", 1.5}, {"b", 7}});
  CHECK(all[0].replica == 1);
}

/// Each replica begins its one collective after this share of a step. Returns those that are found slow.
std::vector<int> found_slow(const std::vector<double>& arrivals, int ranges, std::uint64_t seed,
                            int ranges_when_slow = 1 << 30) {
  random_stream random{seed};
  slow_replicas watch{arrivals.size()};
  std::vector<int> found;
  for (int range = 0; range < ranges; ++range) {
    std::vector<dwell_counts> dwells(arrivals.size());
    for (std::size_t rank = 0; rank < arrivals.size(); ++rank)
      for (int sample = 0; sample < 50; ++sample)
        ++dwells[rank][random.fraction() < arrivals[range < ranges_when_slow ? rank : 0] ? 0 : 1];
    for (const slow_replicas::finding& each : watch.add(dwells, 10)) found.push_back(each.rank);
  }
  return found;
}

TEST_CASE("a replica is reported once if it is steadily slow, and not for chance or for a slow spell") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    INFO("seed " << seed);
    CHECK(found_slow({0.5, 0.5, 0.5}, 400, seed).empty());
    CHECK(found_slow({0.5, 0.55, 0.45}, 400, seed).empty());
    CHECK(found_slow({0.3, 0.9, 0.3}, 100, seed, 4).empty());
    CHECK(found_slow({0.3, 0.9, 0.3}, 100, seed) == std::vector{1});
    CHECK(found_slow({0.9, 0.3}, 100, seed) == std::vector{0});
    CHECK(found_slow({0.2, 0.9, 0.2, 0.9, 0.2}, 100, seed) == std::vector{1, 3});
  }
}

}  // namespace
}  // namespace troupe::testing
