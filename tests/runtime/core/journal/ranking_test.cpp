#include "runtime/core/journal/ranking.hpp"

#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

TEST_CASE("a point is ranked by its mean, not by its luckiest seed, and one that went bad comes last") {
  trial_ends ends;
  trial_id next = 0;
  for (const double value : {1.0, 9.0, 5.0, 3.0, 0.5, 0.5}) ends[next++].best = score{1, value};
  ends.at(4).outcome = trial_outcome::diverged;
  CHECK(ranked(ends, false, 1) == std::vector<trial_id>{5, 0, 3, 2, 1, 4});
  CHECK(ranked(ends, false, 2) == std::vector<trial_id>{3, 2, 0, 1, 5, 4});
  CHECK(ranked(ends, true, 2) == std::vector<trial_id>{1, 0, 2, 3, 5, 4});
  const trial_group first = ranked_groups(ends, false, 2).front();
  CHECK(first.mean == 4);
  CHECK(first.spread == std::sqrt(2.0));
  CHECK(!ranked_groups(ends, false, 1).front().spread);
  ends.at(4).best = score{1, 100};
  const trial_group spoilt = ranked_groups(ends, false, 2).back();
  CHECK(spoilt.mean == 0.5);
  CHECK(spoilt.counted == 1);
}

}  // namespace
}  // namespace troupe::testing
