#include "cli/commands.hpp"
#include "cli/coordinator.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/machine/slot_counts.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/coordinator/startup/machine_use.hpp"
#include "runtime/coordinator/startup/run_advice.hpp"
#include "runtime/platform/process/machine.hpp"
#include "runtime/views/report/plan_report.hpp"

namespace troupe {

int check_command(const config_arguments& arguments) {
  coordinator::host([&](coordinator& host) {
    const run_plan plan = inspect_config(load_config(arguments, std::nullopt), host.tools());
    print_result(plan_report(plan));
    if (const std::string gpus = gpu_use(plan, gpus_of(plan.config.first())); !gpus.empty())
      print_result("# " + gpus + "\n");
    if (const auto warning = snapshots_too_large(plan, available_memory())) print_warning(*warning);
    std::ranges::for_each(plan_warnings(plan, true), print_warning);
    std::ranges::for_each(setting_warnings(plan, {}, available_cores()), print_warning);
    return exit_done;
  });
}

}  // namespace troupe
