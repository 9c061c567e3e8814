#include "runtime/coordinator/control/worker_roster.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;
using names = std::vector<std::string>;

struct spread_run : run_fixture {
  spread_run() {
    command.slots = 0;
    set({"train.max_steps=100"});
  }

  names nodes_of(const std::string& job) {
    names found;
    for (const events::job_started& started : all<events::job_started>())
      if (started.job.text() == job) found.push_back(started.node);
    return found;
  }
};

TEST_CASE_METHOD(spread_run, "a job with nowhere to go says what it waits for, however long that takes") {
  set({"train.node=gpu", "evaler.test.node=cheap"});
  start().join({.node = "cheap"});
  run->pass(3h);
  const auto statuses = all<events::job_status>();
  CHECK(std::ranges::count(statuses, "waiting for a node named or labelled `gpu` with 1 free slot",
                           &events::job_status::text) == 1);
  run->join({.node = "box", .labels = {"big", "gpu"}, .slots = 1});
  CHECK(run->run() == run_outcome::completed);
  CHECK(nodes_of("trainer") == names{"box"});
  CHECK(nodes_of("evaler.test") == names{"cheap"});
  CHECK(all<events::job_lost>().empty());
}

TEST_CASE_METHOD(spread_run, "a lost node's jobs move elsewhere, and it uses up no restart") {
  set({"recovery.max_restarts=0"});
  start().join({.node = "a", .slots = 1});
  run_to<events::progress>(25);
  run->join({.node = "b", .slots = 1});
  run->lose("a");
  CHECK(run->run() == run_outcome::completed);
  CHECK(nodes_of("trainer") == names{"a", "b"});
  CHECK(last<events::node_lost>().node == "a");
  command.slots = 1;
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(spread_run, "a node that joins late gets trials, with their evalers beside them") {
  set({"sweep.space={seed=[1, 2, 3]}"});
  start().hold("trainer");
  run->join({.node = "a", .slots = 1});
  run->settle();
  run->join({.node = "b", .slots = 2});
  run->settle();
  CHECK(nodes_of("trainer") == names{"a", "b", "b"});
  CHECK(nodes_of("evaler.test") == names{"a", "b", "b"});
}

TEST_CASE("replicas stay on one node, on loopback, unless the network is trusted") {
  const hire_worker three{.attempt = {0, trainer_job, 1}, .slots = 3};
  for (const bool trusted : {false, true}) {
    worker_roster roster{1, trusted};
    roster.add_node({.offer = {.node = "a", .slots = 2}, .address = "192.0.2.2", .coordinator_address = "192.0.2.1"});
    names addresses;
    for (const auto& member : roster.assign(three)) addresses.push_back(member.place.address);
    CHECK(addresses == (trusted ? names{"192.0.2.2", "192.0.2.2", "192.0.2.1"} : names{}));
    if (trusted) continue;
    CHECK_THAT(roster.why_waiting(three), ContainsSubstring("--trust-network"));
    const auto two = roster.assign({.attempt = three.attempt, .slots = 2});
    REQUIRE(two.size() == 2);
    CHECK((two[1].place.address == "127.0.0.1" && two[1].place.slot == 1 && two[1].place.rank == 1));
  }
}

}  // namespace
}  // namespace troupe::testing
