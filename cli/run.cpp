#include <ranges>

#include "cli/coordinator.hpp"
#include "cli/detaching.hpp"
#include "cli/exit_status.hpp"
#include "cli/run_choice.hpp"
#include "cli/run_inputs.hpp"
#include "runtime/coordinator/control/export_repair.hpp"
#include "runtime/coordinator/control/hook_runner.hpp"
#include "runtime/coordinator/control/run_advice.hpp"
#include "runtime/coordinator/control/run_cleanup.hpp"
#include "runtime/coordinator/control/run_fork.hpp"
#include "runtime/coordinator/inputs/input_keeper.hpp"
#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/platform/process/machine.hpp"
#include "runtime/views/dashboard/dashboard_server.hpp"
#include "runtime/views/report/log_follower.hpp"
#include "runtime/views/report/plan_report.hpp"
#include "runtime/views/report/summary.hpp"
#include "runtime/views/report/tensorboard.hpp"
#include "runtime/views/report/terminal_view.hpp"

namespace troupe {
namespace {

constexpr std::size_t trials_in_summary = 30;
constexpr const char* disk_fix = "\n  fix: make room or mend the disk, and run the same command to continue";

/// Without nodes, a job with nowhere to go would wait for ever.
void check_fits_here(const run_plan& plan, const trial_config& config) {
  const auto check_node = [&](const std::string& table, const placement& place) {
    if (place.node.empty() || place.node == local_node) return;
    throw input_error{plan.config.document().origin(split(table + ".node", '.')) + ": " + table + ".node",
                      "no node " + quoted_value(place.node) + " can join this run",
                      "add --listen HOST:PORT, or remove the key"};
  };
  check_node("train", config.train.place);
  for (const auto& [job, scorer] : config.scorers) check_node(job.text(), scorer.place);
  if (plan.slots < config.train.replicas)
    throw input_error{"--slots",
                      fmt::format("a trainer needs {}, and this machine offers {}",
                                  counted(config.train.replicas, "slot"), plan.slots),
                      "raise --slots, or add --listen HOST:PORT and start nodes"};
}

int exit_status_for(run_outcome outcome, int stop_signal) {
  if (outcome == run_outcome::interrupted) return exit_for_signal(stop_signal);
  return outcome == run_outcome::failed ? exit_failed : exit_done;
}

/// What is drawn from the journal. Each sees it once, as the run is opened.
struct run_views {
  run_overview overview;
  tensorboard_view tensorboard;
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
  std::ranges::for_each(closing_warnings(overview), print_warning);
  print_result(summary_text(overview, trials_in_summary));
  if (overview.state.ended->misuse) return exit_bad_input;
  if (overview.state.ended->aborted) print_line("error: " + result.reason + disk_fix);
  // Such a trial has not ended only because the absent jobs have yet to judge its checkpoints.
  const bool doomed = result.outcome == run_outcome::partial && !overview.state.sweep &&
                      overview.state.trials.at(0).halt && !plan->config.first().early_stop;
  return doomed ? exit_failed : exit_status_for(result.outcome, host.stop_signal());
}

void mend_exports(const export_repair& repair, const run_plan& plan, const run_state& state) {
  const auto [mended, lost] = repair.mend(real_file_system(), plan, state);
  for (const std::string& folder : mended) print_warning(folder + " was missing or damaged, and is written again");
  for (const std::string& folder : lost)
    print_warning(folder + " is missing or damaged, and so is its checkpoint; restore one, or train in another --dir");
}

int run_with(coordinator& host, const run_arguments& arguments, std::optional<detachment>& detached) {
  file_system& files = real_file_system();
  const double began = unix_time();
  const path directory = directory_for(arguments);
  std::optional<run_lock> lock;
  const auto take_lock = [&] {
    if (lock) return;
    lock.emplace(directory);
    anchor_directory(std::filesystem::absolute(directory), run_lock::file_name);
  };
  if (run_lock::holder(directory)) take_lock();
  const std::optional<json> stored = stored_config(files, directory);
  // A new directory is made only once the config and the data have passed.
  if (stored) take_lock();

  std::optional<run_fork> fork;
  if (arguments.fork) fork.emplace(files, *arguments.fork, directory);
  const auto plan = std::make_shared<run_plan>(
      run_plan{.config = fork ? load_config(fork->config(), arguments.config, stored.value_or(fork->config().tree()))
                              : load_config(arguments.config, stored),
               .directory = directory});
  plan->secrets = fork ? fork->secrets() : secret_store::of(files, directory);
  plan->secrets.learn(plan->config.resolved());
  const int slots_here = arguments.queued ? host.join_queue(*plan) : default_slots(plan->config);
  plan->slots = arguments.slots.value_or(slots_here);

  plan->listens = !arguments.listen.empty();
  plan->replicas_may_span = arguments.trust_network;
  if (plan->listens) host.reserve_address(endpoint::parse(arguments.listen, "--listen"), directory);
  std::optional<dashboard_server> dashboard;
  if (arguments.dashboard_port) dashboard.emplace(*arguments.dashboard_port, arguments.shares_dashboard);
  check_replicas_fit(*plan, available_memory());
  const std::optional<input_pinning> pinning = inspect_with_inputs(host, arguments, *plan, earlier_run::in(directory));
  plan->jobs = jobs_named(arguments.jobs, plan->config.first());
  if (!plan->listens)
    for (trial_id id = 0; id < plan->config.trials_checked(); ++id) check_fits_here(*plan, plan->config.trial(id));
  if (fork) fork->check(*plan);
  const std::string headline = plan_headline(*plan);
  take_lock();
  // A task may change its worker's working directory.
  plan->directory = std::filesystem::absolute(directory);
  if (fork) fork->install(*plan);
  plan->fork = fork_origin_in(files, plan->directory);

  run_views views{{.directory = directory}, tensorboard_view{plan->directory}};
  export_repair repair;
  opened_run opened = open_run(
      files, *plan,
      [&](const event& fact) {
        views.overview.apply(fact);
        views.tensorboard.recall(fact);
        repair.recall(fact);
      },
      input_keeper{plan->inputs, plan->directory, began, plan->listens});
  if (opened.state.fork) plan->fork = std::make_shared<const events::forked>(*opened.state.fork);
  mend_exports(repair, *plan, opened.state);
  if (!opened.store) {
    if (!plan->changed_inputs.empty())
      throw input_error{directory.string(),
                        "this run has finished, so no step is left for the changes to take effect in",
                        "raise train.max_steps as well, or start anew with another --dir"};
    print_line(
        "this run has already finished; to train on, raise train.max_steps, and to start anew, choose another --dir");
    print_result(summary_text(views.overview, trials_in_summary));
    return exit_status_for(opened.state.ended.value().outcome, 0);
  }
  if (pinning && !plan->inputs.copy.empty()) pinning->write(files, plan->directory);
  if (arguments.verbose) {
    const auto trials = std::views::keys(opened.state.trials);
    views.logs.emplace(plan->directory, std::vector<trial_id>(trials.begin(), trials.end()), opened.state.sweep,
                       plan->secrets);
  }
  print_line(headline);
  std::ranges::for_each(plan_warnings(*plan, false), print_warning);
  std::ranges::for_each(setting_warnings(*plan, opened.state, available_cores()), print_warning);
  std::ranges::for_each(opened.warnings, print_warning);
  if (dashboard) {
    dashboard->serve(directory, true);
    print_line("dashboard at " + dashboard->url());
  }
  if (detached) detached->leave(plan->directory / layout::detached_log);
  return carry_out(host, plan, std::move(opened), views);
}

}  // namespace

int run_command(const run_arguments& arguments) {
  std::optional<detachment> detached;
  if (arguments.detached) detached.emplace();
  coordinator::host([&](coordinator& host) { return run_with(host, arguments, detached); });
}

}  // namespace troupe
