#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

struct examined_run : run_fixture {
  examined_run() {
    command.config = script_config_text;
    lines.autopsy = [this](const examine_step& order, int rank) {
      orders.push_back(order);
      step_findings found{.step = order.step, .fault = step_fault::loss};
      if (rank == guilty_rank) found.blamed = {{.index = "4412"}};
      return std::optional{found};
    };
  }

  std::vector<examine_step> orders;
  int guilty_rank = 0;
};

TEST_CASE_METHOD(examined_run, "a rollback and a halt each come with the autopsy of their step") {
  set({"recovery.max_trials=1"});
  losses({{14, not_a_number}, {28, not_a_number}});
  CHECK(finish() == run_outcome::failed);
  CHECK(last<events::rolled_back>().autopsy.at(0).step == 14);
  CHECK(last<events::halted>().autopsy.at(0).step == 27);
  CHECK(orders.at(0).start.checkpoint.value().step == 10);
}

TEST_CASE_METHOD(examined_run, "an autopsy begins early enough to see the step before, and where the loss exploded") {
  lines.loss = [](const step_plan& plan, const job_setup& /*setup*/) {
    const std::map<batch_number, double> planted{{10, 50}, {11, 1e9}, {12, not_a_number}};
    return planted.contains(plan.first_batch) ? planted.at(plan.first_batch) : 1;
  };
  finish();
  CHECK(orders.at(0).step == 11);
  CHECK(orders.at(0).start.checkpoint.value().step == 0);
}

TEST_CASE_METHOD(examined_run, "an autopsy that never ends only delays the rollback, which gives the same weights") {
  losses({{14, not_a_number}});
  lines.autopsy = [](const examine_step& /*order*/, int /*rank*/) { return std::optional<step_findings>{}; };
  CHECK(finish() == run_outcome::completed);
  CHECK(last<events::rolled_back>().autopsy.empty());
  CHECK(all<events::job_lost>().empty());
  examined_run without;
  without.losses({{14, not_a_number}});
  without.lines.autopsy = nullptr;
  without.finish();
  CHECK(weights() == without.weights());
}

TEST_CASE_METHOD(examined_run, "of several replicas' findings, those that blame a row are kept") {
  set({"train.replicas=3"});
  command.slots = 3;
  guilty_rank = 2;
  losses({{14, not_a_number}});
  CHECK(finish() == run_outcome::completed);
  const std::vector<step_findings> autopsy = last<events::rolled_back>().autopsy;
  REQUIRE(autopsy.size() == 1);
  CHECK(autopsy.front().rank == 2);
}

}  // namespace
}  // namespace troupe::testing
