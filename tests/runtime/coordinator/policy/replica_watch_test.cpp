#include "runtime/coordinator/policy/replica_watch.hpp"

#include <catch2/catch_test_macros.hpp>

namespace troupe::testing {
namespace {

struct watched_crew {
  static instant at(int seconds) { return instant{} + std::chrono::seconds{seconds}; }

  std::optional<instant> beat(int rank, liveness activity, int seconds, std::int64_t position = 0,
                              bool excused = false) {
    return watch.on({.rank = rank, .activity = activity, .position = position}, excused, at(seconds));
  }

  replica_watch watch{{{local_node, 0}, {"far", 0}, {"far", 1}}, at(0)};
};

TEST_CASE_METHOD(watched_crew, "a job is sound while one replica moves, or while all wait for troupe") {
  CHECK(beat(0, liveness::blocked, 1) == std::nullopt);
  CHECK(beat(1, liveness::moving, 2) == at(2));
  CHECK(beat(1, liveness::idle, 3) == std::nullopt);
  CHECK(beat(2, liveness::idle, 4) == std::nullopt);
  CHECK(beat(0, liveness::idle, 5) == at(3));
  // Replica 1 has fallen silent.
  CHECK(beat(2, liveness::idle, 50) == at(3));
  CHECK(beat(1, liveness::blocked, 60) == std::nullopt);
  CHECK(beat(1, liveness::blocked, 61, 0, true) == at(5));
}

TEST_CASE_METHOD(watched_crew, "a hang is laid to the replica that is behind, and not to those that wait for it") {
  for (const int rank : {0, 1, 2}) beat(rank, liveness::blocked, 10, 7);
  CHECK(watch.who_is_behind(at(5)) == "all ranks stand at the same place");
  beat(0, liveness::blocked, 11, 8);
  CHECK(watch.who_is_behind(at(5)) == "rank 1 on far, rank 2 on far are behind, and the others are waiting");
  beat(2, liveness::blocked, 11, 8);
  CHECK(watch.who_is_behind(at(5)) == "rank 1 on far is behind, and the others are waiting");
  CHECK(watch.who_is_behind(at(11)) == "rank 1 on far does not respond");
  beat(0, liveness::frozen, 12, 8);
  CHECK(watch.who_is_behind(at(5)) == "rank 0 does not respond");
}

}  // namespace
}  // namespace troupe::testing
