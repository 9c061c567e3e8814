// Fails, or cuts the power at, the first storage operation of a run, then the second, and so on to the last.
#include <catch2/generators/catch_generators.hpp>

#include "runtime/core/base/errors.hpp"
#include "tests/support/run_audit.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

/// Saves, a rollback, decodes, replaced and removed exports, retention, and an early stop. `in_parts`, it is a script
/// on two replicas, whose checkpoints have shards and share parts.
struct eventful_run : run_fixture {
  explicit eventful_run(bool in_parts) {
    set({"train.max_steps=60", "checkpoint.keep=1", "export.keep_latest=1", "decoder.test={}", "early_stop.window=10"});
    if (in_parts) {
      command = {.config = script_config_text, .slots = 2};
      set({"train.replicas=2", "checkpoint.keep=1", "early_stop.window=0"});
      lines.in_parts = true;
    }
    losses({{14, not_a_number}});
    results({{10, 2}, {20, 1}});
  }

  void check_that_it_ends_as(const run_digest& expected) {
    disk.before_change = {};
    REQUIRE(finish() == run_outcome::completed);
    start();  // Clears what the power cut brought back after the run had ended.
    const audit report = audit_run(disk);
    REQUIRE(report.faults == std::vector<std::string>{});
    REQUIRE(differences(report.digest, expected) == run_digest{});
  }
};

TEST_CASE("after a power cut at any operation, the run continues from a whole state", "[storage_faults]") {
  const bool in_parts = GENERATE(false, true);
  eventful_run first{in_parts};
  memory_file_system& disk = first.disk;
  struct cut {
    std::string operation;
    memory_file_system left;
    std::int64_t last_decision;
  };
  std::vector<cut> cuts;
  random_stream random{1};
  const auto cut_power = [&](std::string_view operation, const path& target) {
    std::int64_t last_decision = 0;
    for (const event& fact : first.run ? first.run->journalled() : std::vector<event>{})
      if (!fact.as<events::progress>() && !fact.as<events::job_status>() && !fact.as<events::eval_started>())
        last_decision = fact.seq;
    const std::string name = fmt::format("{} {}", operation, target.string());
    cuts.push_back({name, disk.synced_part(), last_decision});
    cuts.push_back({name, disk.after_power_cut(random), last_decision});
  };
  disk.before_change = cut_power;
  REQUIRE(first.finish() == run_outcome::completed);
  cut_power("the end", "");
  const run_digest expected = audit_run(disk).digest;
  CHECK(cuts.size() > 300);

  for (cut& each : cuts) {
    INFO("the power was cut before: " << each.operation);
    eventful_run after{in_parts};
    after.disk = each.left;
    if (each.last_decision > 0)
      REQUIRE(read_journal(after.disk, run_fixture::in_run(layout::journal), [](const event&) {}).last_seq >=
              each.last_decision);
    after.check_that_it_ends_as(expected);
  }
}

TEST_CASE("after a failure of any operation, the run says so and later continues", "[storage_faults]") {
  const bool in_parts = GENERATE(false, true);
  eventful_run first{in_parts};
  memory_file_system& disk = first.disk;
  const bool lasting = GENERATE(false, true);
  int operations = 0;
  disk.before_change = [&](std::string_view, const path&) { ++operations; };
  first.finish();
  const run_digest expected = audit_run(disk).digest;

  for (int failing = 0; failing < operations; ++failing) {
    INFO("operation " << failing << (lasting ? " and all after it" : " alone"));
    eventful_run faulty{in_parts};
    bool was_clearing_up = false;
    faulty.disk.before_change = [&, count = 0](std::string_view operation, const path& target) mutable {
      const int number = count++;
      // An export's removal syncs its folder as well.
      if (number == failing) was_clearing_up = operation == "remove" || target.filename().string().starts_with("step-");
      if (number == failing || (lasting && number > failing)) throw storage_error{target.string() + ": injected"};
    };
    std::string reason;
    try {
      if (faulty.finish() == run_outcome::failed) reason = faulty.run->result()->reason;
    } catch (const storage_error& before_the_start) {
      reason = before_the_start.what();
    }
    // A failed clean-up fails no run.
    if (!was_clearing_up || !reason.empty()) REQUIRE_THAT(reason, ContainsSubstring("injected"));
    faulty.check_that_it_ends_as(expected);
  }
}

}  // namespace
}  // namespace troupe::testing
