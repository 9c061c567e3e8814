#include <ranges>

#include "cli/commands.hpp"
#include "cli/coordinator.hpp"
#include "cli/detaching.hpp"
#include "cli/exit_status.hpp"
#include "cli/outlets.hpp"
#include "cli/submit.hpp"
#include "runtime/coordinator/machine/slot_counts.hpp"
#include "runtime/coordinator/startup/machine_use.hpp"
#include "runtime/coordinator/startup/run_advice.hpp"
#include "runtime/coordinator/startup/run_choice.hpp"
#include "runtime/coordinator/startup/run_cleanup.hpp"
#include "runtime/core/base/anchor.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/machine.hpp"
#include "runtime/views/dashboard/dashboard_server.hpp"
#include "runtime/views/hooks/hook_runner.hpp"
#include "runtime/views/many_runs/digest_cache.hpp"
#include "runtime/views/report/log_follower.hpp"
#include "runtime/views/report/plan_report.hpp"
#include "runtime/views/report/summary.hpp"
#include "runtime/views/report/tensorboard.hpp"
#include "runtime/views/report/terminal_view.hpp"

namespace troupe {
namespace {

constexpr std::size_t trials_in_summary = 30;
constexpr const char* disk_fix = "\n  fix: make room or mend the disk, and run the same command to continue";

int exit_status_for(run_outcome outcome, const run_state& state, int stop_signal) {
  if (outcome == run_outcome::interrupted) return exit_for_signal(stop_signal);
  if (outcome == run_outcome::failed) return exit_failed;
  return state.is_exact() ? exit_done : exit_not_exact;
}

/// What is drawn from the journal. Each sees it once, as the run is opened.
struct run_views {
  run_overview overview;
  tensorboard_view tensorboard;
  run_outlets& outlets;
  std::optional<log_follower> logs;
};

/// Runs with the views attached, and returns once the hooks are done too.
run_finished run_in_view(coordinator& host, const std::shared_ptr<const run_plan>& plan, opened_run opened,
                         run_views& views) {
  tensorboard_view& tensorboard = views.tensorboard;
  tensorboard.show();
  terminal_view terminal{views.overview, opened.opening};
  if (plan->secrets.guards_any() && !plan->config.first().hooks.empty())
    real_file_system().make_private(plan->directory / layout::hook_log);
  hook_runner hooks{plan->config.first().hooks, host.processes(), anchored(plan->directory / layout::hook_log),
                    print_warning};
  for (const event& fact : opened.opening) hooks.on(fact);
  run_finished result = host.run(plan, std::move(opened), [&](const event& fact) {
    if (views.logs) views.logs->on(fact);
    terminal.on(fact);
    tensorboard.on(fact);
    hooks.on(fact);
    views.outlets.on(fact);
  });
  tensorboard.show();
  views.logs.reset();
  hooks.finish();
  host.processes().kill_and_wait(false);
  return result;
}

int carry_out(coordinator& host, const std::shared_ptr<const run_plan>& plan, opened_run opened, run_views& views) {
  const run_finished result = run_in_view(host, plan, std::move(opened), views);
  const run_overview& overview = views.overview;
  if (!overview.state.ended) {
    check_anchor(plan->directory);
    // The journal's tail may not be durable, so only what is certainly temporary goes.
    remove_temporary_files(real_file_system(), plan->directory, overview.state);
    throw storage_error{result.reason + disk_fix};
  }
  remove_unjournalled(real_file_system(), plan->directory, overview.state);
  leave_digest(overview);
  std::ranges::for_each(closing_warnings(overview), print_warning);
  print_result(summary_text(overview, trials_in_summary));
  if (overview.state.ended->misuse) return exit_bad_input;
  if (overview.state.ended->aborted) print_line("error: " + result.reason + disk_fix);
  // Such a trial has not ended only because the absent jobs have yet to judge its checkpoints.
  const bool doomed = result.outcome == run_outcome::partial && !overview.state.sweep &&
                      overview.state.trials.at(0).halt && !plan->config.first().early_stop;
  return doomed ? exit_failed : exit_status_for(result.outcome, overview.state, host.stop_signal());
}

/// `unwatched` gets the run's directory once its user may have left.
int run_with(coordinator& host, const run_arguments& arguments, std::optional<detachment>& detached, path& unwatched) {
  if (!arguments.code_url.empty()) unpack_in_pod(arguments.code_url);
  const std::unique_ptr<stored_run> store = stored_run::of(arguments);
  const auto [directory, notice] = store ? store->take_up(arguments) : directory_for(arguments);
  if (!notice.empty()) print_line(notice);
  refuse_if_with_job(directory);
  loaded_run loaded = load_run(arguments, directory);
  const int slots_here = arguments.queued ? host.join_queue(loaded.plan) : default_slots(loaded.plan.config);
  if (loaded.plan.listens) host.reserve_address(endpoint::parse(arguments.listen, "--listen"), directory);
  std::optional<dashboard_server> dashboard;
  if (arguments.dashboard_port) dashboard.emplace(*arguments.dashboard_port, arguments.shares_dashboard);

  run_outlets outlets{loaded.plan, store.get()};
  settled_run settled = settle_inputs(std::move(loaded), arguments, slots_here);
  if (!settled.notice.empty()) print_line(settled.notice);
  const bool is_new = !settled.run.earlier;
  inspected_run inspected = inspect_run(std::move(settled), arguments, host.tools());
  // A run that exists claims its store only once it has passed every check.
  if (store && is_new) store->claim(directory);
  const std::string headline = plan_headline(inspected.run.plan);

  run_views views{{.directory = directory}, tensorboard_view{std::filesystem::absolute(directory)}, outlets};
  auto [lock, plan, opened, export_warnings] = open_inspected(std::move(inspected), [&](const event& fact) {
    views.overview.apply(fact);
    views.tensorboard.recall(fact);
  });
  std::ranges::for_each(export_warnings, print_warning);
  outlets.begin(*plan, opened.opening);
  if (!opened.store) {
    print_line(std::string{"this run has already finished; to train on, raise train.max_steps, and to start anew, "
                           "choose another --dir"} +
               (store ? " and --store" : ""));
    leave_digest(views.overview);
    print_result(summary_text(views.overview, trials_in_summary));
    return outlets.finish(exit_status_for(opened.state.ended.value().outcome, opened.state, 0), false);
  }
  if (arguments.verbose) {
    const auto trials = std::views::keys(opened.state.trials);
    views.logs.emplace(plan->directory, std::vector<trial_id>(trials.begin(), trials.end()), opened.state.sweep,
                       plan->secrets);
  }
  print_line(headline);
  if (const std::string gpus = arguments.queued ? "" : gpu_use(*plan, gpus_of(plan->config.first())); !gpus.empty())
    print_line(gpus);
  if (const auto warning = snapshots_too_large(*plan, available_memory())) print_warning(*warning);
  std::ranges::for_each(plan_warnings(*plan, false), print_warning);
  std::ranges::for_each(setting_warnings(*plan, opened.state, available_cores()), print_warning);
  std::ranges::for_each(opened.warnings, print_warning);
  if (dashboard) {
    dashboard->serve(directory, true);
    print_line("dashboard at " + dashboard->url());
  }
  if (detached) detached->leave(plan->directory / layout::detached_log);
  unwatched = directory;
  const int status = carry_out(host, plan, std::move(opened), views);
  return outlets.finish(status, host.stop_signal() != 0);
}

}  // namespace

int run_command(const run_arguments& arguments) {
  std::optional<detachment> detached;
  if (arguments.detached) detached.emplace();
  coordinator::host([&](coordinator& host) {
    path unwatched = arguments.is_in_batch_job ? arguments.directory : "";
    try {
      return run_with(host, arguments, detached, unwatched);
    } catch (const std::exception& error) {
      // The store worked when the run was submitted, so the job is started again.
      if (arguments.is_in_batch_job && dynamic_cast<const store_refusal*>(&error) != nullptr) {
        report_error(error);
        return exit_store_is_behind;
      }
      if (!unwatched.empty()) tell_of_error(arguments, unwatched, error.what());
      throw;
    }
  });
}

}  // namespace troupe
