// A script's replicas, and checkpoints in parts.
#include <catch2/generators/catch_generators.hpp>

#include "tests/support/run_audit.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

struct crewed_run : run_fixture {
  crewed_run() {
    command = {.config = script_config_text, .slots = 3};
    set({"train.replicas=3", "recovery.hang_timeout_secs=8"});
    lines.in_parts = true;
  }

  /// Of the first checkpoint's, the one that the last has too.
  std::string lasting_part() {
    const auto saved = all<events::checkpoint_saved>();
    for (const checkpoint_file& file : saved.front().files)
      if (std::ranges::count(saved.back().files, file) > 0 &&
          disk.contents(in_run(layout::checkpoint_file(0, file.name))).find("model.mask") != std::string::npos)
        return in_run(layout::checkpoint_file(0, file.name));
    return {};
  }
};

TEST_CASE_METHOD(crewed_run, "a part is written once, and goes with the last checkpoint that has it") {
  set({"checkpoint.keep=1"});
  std::vector<std::string> renamed;
  disk.before_change = [&](std::string_view operation, const path& target) {
    if (operation == "rename") renamed.push_back(target);
  };
  REQUIRE(finish() == run_outcome::completed);
  const std::string part = lasting_part();
  REQUIRE(!part.empty());
  CHECK(std::ranges::count_if(renamed, [&](const std::string& name) { return name.starts_with(part); }) == 1);
  CHECK(on_disk() == steps{30});
  CHECK(audit_run(disk).faults == std::vector<std::string>{});
  CHECK_THAT(weights(), ContainsSubstring(R"("shard":{"data_offsets":)") && ContainsSubstring(R"("shape":[3])"));
}

TEST_CASE_METHOD(crewed_run, "a step is not published while one replica's share is missing") {
  start().hold_writes(true, 2);
  run->pass(std::chrono::seconds{5});
  CHECK(all<events::checkpoint_saved>().empty());
  run->hold_writes(false);
  CHECK(run->run() == run_outcome::completed);
  CHECK(steps_of<events::checkpoint_saved>() == steps{0, 10, 20, 30});
}

TEST_CASE_METHOD(crewed_run, "the loss is the replicas' mean, and a bad step on one of them takes all back") {
  lines.loss = [](const step_plan& plan, const job_setup& setup) {
    return plan.first_batch == 13 && setup.place.rank == 2 ? not_a_number : setup.place.rank;
  };
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::progress>().loss == 1);
  const auto rollback = last<events::rolled_back>();
  CHECK(std::tuple{rollback.from_step, rollback.to_step, rollback.next_batch} == std::tuple{14, 10, 14});
  CHECK(rollback.reason == "the loss is nan on rank 2");
  CHECK(all<events::job_started>().size() == 4);
}

TEST_CASE_METHOD(crewed_run, "a weight that goes bad in one replica alone is never published") {
  lines.poisons = [](const step_plan& plan) { return plan.first_batch == 14; };
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::rolled_back>().reason == "level on rank 1 is not finite");
  CHECK(last<events::rolled_back>().to_step == 10);
}

TEST_CASE_METHOD(crewed_run, "an error in one replica is named, and the workers of all serve the next attempt") {
  const int rank = GENERATE(0, 2);
  const std::string calm = undisturbed_weights();
  lines.loss = [rank](const step_plan& plan, const job_setup& setup) {
    if (plan.step == 14 && setup.place.rank == rank && setup.attempt.number == 1) throw std::runtime_error{"oops"};
    return 0.1;
  };
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::job_lost>().reason == fmt::format("rank {}: oops", rank));
  CHECK(run->processes_started() == 4);
  CHECK(weights() == calm);
}

TEST_CASE_METHOD(crewed_run, "a replica whose worker has stopped is named, though the others are alive") {
  const int rank = GENERATE(0, 1);
  start();
  run_to<events::checkpoint_saved>(10);
  run->freeze("trainer", 0, rank);
  CHECK(run->run() == run_outcome::completed);
  CHECK_THAT(last<events::job_lost>().reason, ContainsSubstring(fmt::format("; rank {} does not respond", rank)));
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(crewed_run, "asking for saves does not hide a replica that has stopped in one") {
  set({"checkpoint.every_secs=1"});
  start().hold_writes(true, 1);
  run->settle();
  run->freeze("trainer", 0, 1);
  run->hold_writes(false, 1);
  CHECK(run->run() == run_outcome::completed);
  CHECK_THAT(last<events::job_lost>().reason, ContainsSubstring("; rank 1 does not respond"));
}

TEST_CASE_METHOD(crewed_run, "replicas that wait for an evaler are not hung") {
  set({"evaler.test.max_backlog=1", "evaler.test.start_delay_secs=100"});
  lines.batches = 50;
  CHECK(finish() == run_outcome::completed);
  CHECK(all<events::job_lost>().empty());
}

TEST_CASE_METHOD(crewed_run, "a damaged part is found by whoever reads it, and is written again") {
  set({"checkpoint.keep=all"});
  start().hold("evaler.test");
  run_to<events::checkpoint_saved>(20);
  // The last part is one that replica 2 alone has written.
  const std::vector<checkpoint_file> files = all<events::checkpoint_saved>().at(2).files;
  const std::string part = layout::checkpoint_file(0, files.at(files.size() - 2).name);
  disk.contents(in_run(part)).back() ^= 1;
  CHECK(finish() == run_outcome::completed);
  CHECK(steps_of<events::checkpoint_damaged>() == steps{20});
  CHECK_THAT(last<events::checkpoint_damaged>().reason, ContainsSubstring(part));
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(crewed_run, "a run goes on with another number of replicas, and says that its bytes will differ") {
  const int replicas = GENERATE(1, 2, 4);
  start();
  run_to<events::checkpoint_saved>(10);
  command.slots = replicas;
  set({fmt::format("train.replicas={}", replicas)});
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::config_changed>().key == "train.replicas");
  CHECK(run->warnings() == std::vector{fmt::format("train.replicas was 3 and is now {}, so the weights will not have "
                                                   "the bytes of an undisturbed run's",
                                                   replicas)});
  CHECK(audit_run(disk).faults == std::vector<std::string>{});
}

TEST_CASE_METHOD(run_fixture, "other replicas are refused where they would make other batches") {
  command.config = R"(
data.train = { inputs = "x", targets = "y" }
train = { max_steps = 30, batch_size_per_device = 2 }
)";
  command.slots = 2;
  start();
  set({"train.replicas=2"});
  CHECK_THROWS_WITH(start(), ContainsSubstring("train.replicas: was 1 when this run started, and is now 2"));
}

}  // namespace
}  // namespace troupe::testing
