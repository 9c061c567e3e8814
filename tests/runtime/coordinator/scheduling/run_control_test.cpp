#include "runtime/coordinator/scheduling/run_control.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/coordinator/startup/run_inspection.hpp"

namespace troupe::testing {
namespace {

run_plan plan_of_two_trials() {
  const char* text = "task = { kind = 'script', file = 'a.py' }\nsweep.space = { 'task.params.rate' = [1, 2] }";
  run_plan plan{.config = run_config{config_document::parse(text, "/a.toml")}, .slots = 1};
  inspect_plan(plan, {}, [](const trial_config& /*config*/, const inspection_terms& /*terms*/) {
    return task_inspected{.script = script_facts{.scorers = {{job_role::evaler, "valid"}}}};
  });
  return plan;
}

/// The names of the orders that follow from a message.
template <class Message>
std::string orders_after(run_control& control, const Message& message) {
  control.on(message);
  std::string names;
  for (const run_order& order : control.take_orders())
    std::visit([&]<class Order>(const Order& /*each*/) { (names += names.empty() ? "" : " ") += type_name<Order>(); },
               order);
  return names;
}

TEST_CASE("a queued run asks for one trial's slots at a time, and withdraws that when it is interrupted") {
  const run_plan plan = plan_of_two_trials();
  run_control control{plan, {}, true};
  CHECK(orders_after(control, start_run{}) == "ask_for_slots");
  CHECK(orders_after(control, slots_offered{.waiting_for = "another run"}) == "commit dismiss_idle_workers");
  CHECK(orders_after(control, slots_offered{{0}, {"cpu-0"}}) == "commit start_trial");
  CHECK(orders_after(control, trial_finished{0, events::trial_ended{}}) == "release_slots ask_for_slots");
  CHECK(orders_after(control, interrupt{}) == "release_slots interrupt_trials commit");
  CHECK(orders_after(control, slots_offered{{0}, {"cpu-0"}}).empty());
}

TEST_CASE("an aborted run has finished once its end is journalled, or cannot be") {
  const run_plan plan = plan_of_two_trials();
  run_control control{plan, {}, false};
  CHECK(orders_after(control, start_run{}) == "start_trial");
  CHECK(orders_after(control, abort_run{"the disk is full"}) == "kill_trials commit");
  GENERATE(true, false) ? control.on(committed{}) : control.on(abort_run{"so is the journal's"});
  CHECK(std::get<run_finished>(control.take_orders().at(0)).reason == "the disk is full");
}

}  // namespace
}  // namespace troupe::testing
