#include "cli/coordinator.hpp"
#include "cli/exit_status.hpp"
#include "runtime/views/report/plan_report.hpp"

namespace troupe {

int check_command(const config_arguments& arguments) {
  coordinator::host([&](coordinator& host) {
    run_plan plan{.config = load_config(arguments, std::nullopt)};
    plan.slots = default_slots(plan.config);
    host.inspect(plan, 1);
    print_result(plan_report(plan));
    std::ranges::for_each(plan_warnings(plan, true), print_warning);
    return exit_done;
  });
}

}  // namespace troupe
