#include "runtime/coordinator/startup/run_stages.hpp"

#include <fmt/format.h>

#include "runtime/coordinator/inputs/input_keeper.hpp"
#include "runtime/coordinator/machine/slot_counts.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/coordinator/startup/export_repair.hpp"
#include "runtime/coordinator/startup/run_advice.hpp"
#include "runtime/coordinator/startup/run_cleanup.hpp"
#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/network/credentials.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {
namespace {

std::unique_ptr<run_lock> claim(const path& directory) {
  auto lock = std::make_unique<run_lock>(directory);
  anchor_directory(std::filesystem::absolute(directory), run_lock::file_name);
  return lock;
}

/// Loading LibTorch takes a while, so the first workers start while the data is checked, as far as there are cores.
int workers_to_warm(const run_plan& plan, const std::vector<std::string>& chosen) {
  const auto jobs = static_cast<int>(chosen.empty() ? plan.config.first().jobs().size() : chosen.size());
  return std::min(available_cores(), jobs * std::min(plan.slots, plan.config.trials()));
}

/// Whether the first job will be the first trial's trainer, alone and at once, and on this machine.
bool trains_first_trial_here(const run_request& request, const run_plan& plan, bool continues) {
  const bool has_trainer = request.jobs.empty() || std::ranges::count(request.jobs, trainer_job.text()) > 0;
  return has_trainer && !plan.listens && !request.queued && plan.slots > 0 && plan.config.first().train.slots() == 1 &&
         !plan.config.searches() && !(continues && plan.config.sweep());
}

inspection_terms terms_for(const run_request& request, const run_plan& plan,
                           const std::optional<earlier_run>& earlier) {
  inspection_terms terms{.all_local = !plan.listens, .script = plan.context()};
  if (plan.config.first().engine() != engine_kind::script) return terms;
  const path directory = std::filesystem::absolute(plan.directory);
  if (trains_first_trial_here(request, plan, earlier.has_value())) terms.run_directory = directory;
  if (!earlier || !earlier->state().trials.contains(0)) return terms;
  const run_state& state = earlier->state();
  const std::optional<step_number> step = state.trials.at(0).newest_whole();
  terms.continues = step.has_value();
  // A fork's first checkpoint has its parent's schedule.
  const std::optional<script_facts>& before = state.started.value().script;
  if (step > (state.fork ? state.fork->step : 0) && before && before->last_step) {
    terms.checkpoint = directory / layout::checkpoint(0, *step);
    terms.earlier_last_step = *before->last_step;
  }
  return terms;
}

void ask_workers(run_plan& plan, inspection_terms terms, const inspection_tools& tools, int workers, bool is_new_run) {
  if (!plan.listens) check_replicas_have_gpus(plan.config);
  const inspect_one ask = tools.start_workers(plan, workers);
  const bool checks_seed = is_new_run && varies_seed(plan.config);
  // A later inspection would take the worker in which the first one waits.
  if (checks_seed || trials_to_inspect(plan.config).size() > 1) terms.run_directory.clear();
  inspect_plan(plan, terms, ask);
  if (checks_seed) check_script_takes_seed(plan, terms, ask);
}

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
  if (plan.slots < config.train.slots())
    throw input_error{"--slots",
                      fmt::format("a trainer needs {}, and this machine offers {}",
                                  counted(config.train.slots(), "slot"), plan.slots),
                      "raise --slots, or add --listen HOST:PORT and start nodes"};
}

std::vector<std::string> mend_exports(const export_repair& repair, const run_plan& plan, const run_state& state) {
  const auto [mended, lost] = repair.mend(real_file_system(), plan, state);
  std::vector<std::string> warnings;
  warnings.reserve(mended.size() + lost.size());
  for (const std::string& folder : mended) warnings.push_back(folder + " was missing or damaged, and is written again");
  for (const std::string& folder : lost)
    warnings.push_back(folder +
                       " is missing or damaged, and so is its checkpoint; restore one, or train in another --dir");
  return warnings;
}

}  // namespace

loaded_run load_run(const run_request& request, const path& directory) {
  file_system& files = real_file_system();
  const double began = unix_time();
  // A new directory is made only once the config and the data have passed.
  std::unique_ptr<run_lock> lock =
      run_lock::holder(directory) || stored_config(files, directory) ? claim(directory) : nullptr;
  std::optional<earlier_run> earlier = earlier_run::in(directory);
  const std::optional<json> stored = earlier ? std::optional{earlier->stored()} : std::nullopt;
  std::optional<run_fork> fork;
  if (request.fork) fork.emplace(files, *request.fork, directory);
  run_plan plan{.config = fork ? load_config(fork->config(), request.config, stored.value_or(fork->config().tree()))
                               : load_config(request.config, stored),
                .directory = directory,
                .listens = !request.listen.empty(),
                .replicas_may_span = request.trust_network,
                .script = {.run_id = earlier ? earlier->state().started.value().id : checksum_of(random_token()),
                           .has_siblings = fork || (earlier && earlier->state().fork)},
                .secrets = fork ? fork->secrets() : secret_store::of(files, directory)};
  plan.secrets.learn(plan.config.resolved());
  return {began, std::move(lock), std::move(earlier), std::move(fork), std::move(plan)};
}

settled_run settle_inputs(loaded_run run, const run_request& request, int slots_here) {
  settled_run settled{std::move(run)};
  run_plan& plan = settled.run.plan;
  plan.slots = request.slots.value_or(slots_here);
  plan.accepts_changes = request.if_changed == on_changes::accept;
  check_replicas_fit(plan, available_memory());
  if (!settled.run.earlier) return settled;

  const earlier_run& earlier = *settled.run.earlier;
  check_journal_is_current(real_file_system(), plan.directory, earlier.state());
  on_changes way = request.if_changed;
  // Whoever queues a run goes on editing.
  if (way == on_changes::refuse && request.queued && !earlier.state().is_over()) way = on_changes::as_it_was;
  settled.changed = earlier.changes_to_accept(plan.config, way);
  settled.earlier_inputs = earlier.inputs_for(plan.config);
  if (plan.accepts_changes) plan.changed_inputs = settled.changed;
  if (!settled.changed.empty() && way == on_changes::as_it_was) {
    settled.source = input_source::pinned_copies;
    settled.notice =
        "going on from the run's own copies, and without the changes to " + abridged(joined(settled.changed), 300);
  }
  if (earlier.state().started.value().script && plan.changed_inputs.empty() && earlier.check_config(plan.config) &&
      settled.earlier_inputs)
    settled.source = input_source::none_needed;
  return settled;
}

inspected_run inspect_run(settled_run settled, const run_request& request, const inspection_tools& tools) {
  inspected_run inspected{std::move(settled.run)};
  run_plan& plan = inspected.run.plan;
  const std::optional<earlier_run>& earlier = inspected.run.earlier;
  const auto ask = [&] {
    ask_workers(plan, terms_for(request, plan, earlier), tools, workers_to_warm(plan, request.jobs), !earlier);
  };
  if (settled.source != input_source::as_they_are) plan.inputs = settled.earlier_inputs.value();
  switch (settled.source) {
  case input_source::none_needed:
    inspect_plan(plan, {},
                 [&](const trial_config&, const inspection_terms&) { return earlier.value().last_inspection(); });
    break;
  case input_source::pinned_copies:
    plan.script.may_reuse_inspection = true;
    ask();
    for (auto& [key, done] : plan.inspections)
      done.found.code_fingerprint = earlier.value().state().started.value().code;
    break;
  case input_source::as_they_are:
    inspected.pinning.emplace(plan.config.first(), settled.earlier_inputs,
                              (earlier ? earlier->state().times_changed : 0) + (settled.changed.empty() ? 0 : 1),
                              request.frozen ? request.frozen->contents : file_contents{});
    if (request.frozen) plan.inputs = {.root = request.frozen->root, .copy = request.frozen->copy};
    ask();
    inspected.pinning->complete(plan);
    if (!plan.inputs.home.empty()) plan.inputs.commit = tools.git_commit_of(plan.inputs.home);
  }
  plan.jobs = jobs_named(request.jobs, plan.config.first());
  if (!plan.listens)
    for (trial_id id = 0; id < plan.config.trials_checked(); ++id) check_fits_here(plan, plan.config.trial(id));
  if (inspected.run.fork) inspected.run.fork->check(plan);
  return inspected;
}

run_plan inspect_config(run_config config, const inspection_tools& tools) {
  run_plan plan{.config = std::move(config)};
  plan.slots = default_slots(plan.config);
  check_replicas_fit(plan, available_memory());
  plan.secrets.learn(plan.config.resolved());
  ask_workers(plan, {.script = plan.context()}, tools, 1, true);
  return plan;
}

ready_run open_inspected(inspected_run inspected, const std::function<void(const event&)>& recall) {
  file_system& files = real_file_system();
  loaded_run& run = inspected.run;
  const path as_given = run.plan.directory;
  const auto plan = std::make_shared<run_plan>(std::move(run.plan));
  ready_run ready{run.lock ? std::move(run.lock) : claim(as_given), plan};
  // A task may change its worker's working directory.
  plan->directory = std::filesystem::absolute(as_given);
  if (run.fork) run.fork->install(*plan);
  plan->fork = fork_origin_in(files, plan->directory);

  export_repair repair;
  const auto recall_both = [&](const event& fact) {
    recall(fact);
    repair.recall(fact);
  };
  ready.opened =
      open_run(files, *plan, recall_both, input_keeper{plan->inputs, plan->directory, run.began, plan->listens});
  if (ready.opened.state.fork) plan->fork = std::make_shared<const events::forked>(*ready.opened.state.fork);
  if (!ready.opened.store && !plan->changed_inputs.empty())
    throw input_error{as_given.string(), "this run has finished, so no step is left for the changes to take effect in",
                      "raise train.max_steps as well, or start anew with another --dir"};
  ready.export_warnings = mend_exports(repair, *plan, ready.opened.state);
  if (ready.opened.store && inspected.pinning && !plan->inputs.copy.empty())
    inspected.pinning->write(files, plan->directory);
  return ready;
}

}  // namespace troupe
