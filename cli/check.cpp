#include "cli/coordinator.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/control/run_advice.hpp"
#include "runtime/platform/process/machine.hpp"
#include "runtime/views/report/plan_report.hpp"

namespace troupe {

int check_command(const config_arguments& arguments) {
  coordinator::host([&](coordinator& host) {
    run_plan plan{.config = load_config(arguments, std::nullopt)};
    plan.slots = default_slots(plan.config);
    check_replicas_fit(plan, available_memory());
    plan.secrets.learn(plan.config.resolved());
    host.inspect(plan, {.script = plan.context()}, 1, true);
    print_result(plan_report(plan));
    std::ranges::for_each(plan_warnings(plan, true), print_warning);
    std::ranges::for_each(setting_warnings(plan, {}, available_cores()), print_warning);
    return exit_done;
  });
}

}  // namespace troupe
