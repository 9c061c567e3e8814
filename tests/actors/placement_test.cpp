#include <catch2/generators/catch_generators_all.hpp>

#include "runtime/coordinator/scheduling/worker_roster.hpp"
#include "runtime/core/base/random.hpp"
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

TEST_CASE_METHOD(spread_run, "a leaving node's trainer saves its step and moves, and nothing is lost") {
  set({"recovery.max_restarts=0", GENERATE("train.replicas=1", "train.replicas=2"), "train.batch_size=2"});
  set({"checkpoint.every_steps=100"});
  start().join({.node = "a", .slots = 2});
  run_to<events::progress>(25);
  run->recall("a");
  run->settle();
  const events::checkpoint_saved saved = last<events::checkpoint_saved>();
  CHECK((saved.kind == checkpoint_kind::resume && saved.step >= 25));
  CHECK(run->attempts().empty());
  run->lose("a");
  run->join({.node = "b", .slots = 2});
  CHECK(run->run() == run_outcome::completed);
  for (const events::job_started& started : all<events::job_started>())
    if (started.job.trains()) CHECK(started.step == (started.node == "a" ? 0 : saved.step));
  CHECK(all<events::job_lost>().empty());
  command.slots = 2;
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE("a LibTorch worker never serves two GPUs, and workers are still used again") {
  random_stream random{GENERATE(range<std::uint64_t>(0, 20))};
  worker_roster roster{4, false};
  std::map<worker_id, std::set<std::string>> gpus_of;
  std::vector<worker_id> busy;
  for (trial_id trial = 0; trial < 300; ++trial) {
    const std::string device = std::array{"cpu", "cuda", "cuda", "cuda:1"}.at(random.below(4));
    for (const auto& given : roster.assign({.attempt = {trial, trainer_job, 1}, .slots = 1, .device = device})) {
      std::set<std::string>& gpus = gpus_of[given.worker];
      if (device != "cpu") gpus.insert(device == "cuda" ? "cuda:" + std::to_string(given.place.slot) : device);
      REQUIRE(gpus.size() <= 1);
      busy.push_back(given.worker);
    }
    while (!busy.empty() && (busy.size() == 4 || random.below(3) == 0)) {
      std::swap(busy[random.below(busy.size())], busy.back());
      roster.make_idle(busy.back());
      busy.pop_back();
    }
  }
  CHECK(gpus_of.size() <= 16);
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

TEST_CASE("a node that has come by loopback is given to its peers under the coordinator's address") {
  worker_roster roster{0, true};
  roster.add_node({.offer = {.node = "a", .slots = 1}, .address = "127.0.1.1", .coordinator_address = "127.0.1.1"});
  roster.add_node({.offer = {.node = "b", .slots = 1}, .address = "192.0.2.2", .coordinator_address = "192.0.2.1"});
  names addresses;
  for (const auto& member : roster.assign({.attempt = {0, trainer_job, 1}, .slots = 2}))
    addresses.push_back(member.place.address);
  CHECK(addresses == names{"192.0.2.1", "192.0.2.2"});
}

TEST_CASE("a trial has the same slots after a restart, though others are free and are taken meanwhile") {
  worker_roster roster{6, false};
  const auto slots_for = [&](trial_id trial, bool keeps) {
    std::vector<int> slots;
    for (const auto& member : roster.assign({.attempt = {trial, trainer_job, 1}, .slots = 2})) {
      slots.push_back(member.place.slot);
      if (!keeps) roster.remove(member.worker);
    }
    return slots;
  };
  CHECK(slots_for(0, false) == std::vector{0, 1});
  CHECK(slots_for(1, false) == std::vector{2, 3});
  roster.forget(0);
  CHECK(slots_for(1, false) == std::vector{2, 3});
  CHECK(slots_for(2, true) == std::vector{0, 1});
  CHECK(slots_for(3, true) == std::vector{4, 5});
  CHECK(slots_for(1, true) == std::vector{2, 3});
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
