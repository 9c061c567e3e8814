#include "cli/run_inputs.hpp"

#include <sys/mman.h>

#include <future>

#include "runtime/coordinator/control/run_cleanup.hpp"
#include "runtime/coordinator/control/run_inspection.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/network/credentials.hpp"
#include "runtime/platform/process/console.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {
namespace {

/// Loading LibTorch takes a while, so the first workers start while the data is checked, as far as there are cores.
int workers_to_warm(const run_plan& plan, const std::vector<std::string>& chosen) {
  // A script's evalers are not known yet, and most have one.
  const std::size_t least = plan.config.first().engine() == engine_kind::script ? 2 : 1;
  const auto jobs =
      static_cast<int>(chosen.empty() ? std::max(least, plan.config.first().jobs().size()) : chosen.size());
  return std::min(available_cores(), jobs * std::min(plan.slots, plan.config.trials()));
}

/// Empty if the folder is in no repository, or there is no git.
std::string commit_of(process_table& processes, const path& folder) {
  const descriptor answer{::memfd_create("commit", MFD_CLOEXEC)};
  const auto succeeded = std::make_shared<std::promise<bool>>();
  processes.start({.command = {"git", "rev-parse", "--verify", "--quiet", "HEAD"},
                   .directory = folder,
                   .output_stream = descriptor{::dup(answer.get())},
                   .timeout = std::chrono::seconds{5}},
                  [succeeded](const process_end& end) { succeeded->set_value(end.success); });
  if (!succeeded->get_future().get()) return {};
  return std::string{trimmed(read_whole(real_file_system(), fmt::format("/proc/self/fd/{}", answer.get())))};
}

/// Whether the first job will be the first trial's trainer, alone and at once, and on this machine.
bool trains_first_trial_here(const run_arguments& arguments, const run_plan& plan, bool continues) {
  const bool has_trainer = arguments.jobs.empty() || std::ranges::count(arguments.jobs, trainer_job.text()) > 0;
  return has_trainer && !plan.listens && !arguments.queued && plan.slots > 0 &&
         plan.config.first().train.replicas == 1 && !plan.config.searches() && !(continues && plan.config.sweep());
}

inspection_terms terms_for(const run_arguments& arguments, const run_plan& plan,
                           const std::optional<earlier_run>& earlier) {
  inspection_terms terms{.all_local = !plan.listens, .script = plan.context()};
  if (plan.config.first().engine() != engine_kind::script) return terms;
  const path directory = std::filesystem::absolute(plan.directory);
  if (trains_first_trial_here(arguments, plan, earlier.has_value())) terms.run_directory = directory;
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

}  // namespace

std::optional<input_pinning> inspect_with_inputs(coordinator& host, const run_arguments& arguments, run_plan& plan,
                                                 const std::optional<earlier_run>& earlier) {
  on_changes way = arguments.if_changed;
  std::vector<std::string> changed;
  std::optional<run_inputs> before;
  bool is_done = false;
  plan.script.run_id = checksum_of(random_token());
  if (earlier) {
    check_journal_is_current(real_file_system(), plan.directory, earlier->state());
    // Whoever queues a run goes on editing.
    if (way == on_changes::refuse && arguments.queued && !earlier->state().is_over()) way = on_changes::as_it_was;
    changed = earlier->changes_to_accept(plan.config, way);
    before = earlier->inputs_for(plan.config);
    plan.script.run_id = earlier->state().started.value().id;
    if (earlier->state().started->script && (changed.empty() || way == on_changes::as_it_was))
      is_done = earlier->check_config(plan.config) && before;
  }
  plan.accepts_changes = way == on_changes::accept;
  if (plan.accepts_changes) plan.changed_inputs = changed;

  const bool goes_on_as_it_was = !changed.empty() && way == on_changes::as_it_was;
  if (goes_on_as_it_was)
    print_line("going on from the run's own copies, and without the changes to " + abridged(joined(changed), 300));

  if (is_done) {
    plan.inputs = before.value();
    inspect_plan(plan, {}, [&](const trial_config&, const inspection_terms&) { return earlier->last_inspection(); });
    return std::nullopt;
  }
  const int warm = workers_to_warm(plan, arguments.jobs);
  if (goes_on_as_it_was) {
    plan.inputs = before.value();
    plan.script.may_reuse_inspection = true;
    host.inspect(plan, terms_for(arguments, plan, earlier), warm, false);
    for (auto& [key, done] : plan.inspections)
      done.found.code_fingerprint = earlier.value().state().started.value().code;
    return std::nullopt;
  }
  input_pinning pinning{plan.config.first(), before,
                        (earlier ? earlier->state().times_changed : 0) + (changed.empty() ? 0 : 1)};
  host.inspect(plan, terms_for(arguments, plan, earlier), warm, !earlier);
  pinning.complete(plan);
  if (!plan.inputs.home.empty()) plan.inputs.commit = commit_of(host.processes(), plan.inputs.home);
  return pinning;
}

}  // namespace troupe
