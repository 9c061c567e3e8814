#include "runtime/platform/process/spinning.hpp"

#include <catch2/catch_all.hpp>

#include <sstream>

namespace troupe::testing {
namespace {

TEST_CASE("only work on a trainer's own cores, at its priority, crowds it") {
  const auto [cores, with_niced, ticks] = GENERATE(table<std::set<int>, bool, double>({
      {{0}, false, 100 + 20 + 3 + 4},
      {{0}, true, 100 + 500 + 20 + 3 + 4},
      {{1, 10}, false, 1000 + 2000},
      {{7}, false, 0},
  }));
  std::istringstream statistics{
      "cpu  3100 500 20 27000 60 3 4 70 0 0\n"
      "cpu0 100 500 20 9000 60 3 4 70 0 0\n"
      "cpu1 1000 0 0 9000 0 0 0 0 0 0\n"
      "cpu10 2000 0 0 9000 0 0 0 0 0 0\n"
      "intr 7 7 7\n"};
  CHECK(busy_ticks_in(statistics, cores, with_niced) == ticks);
}

}  // namespace
}  // namespace troupe::testing
