#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "cli/to_worker.hpp"
#include "runtime/coordinator/policy/rollback_rule.hpp"
#include "runtime/coordinator/policy/training_start.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/secrets.hpp"
#include "runtime/core/config/stored_config.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {
namespace {

/// A step that went wrong, with the trial as it stood then.
struct mishap {
  trial_id trial = 0;
  step_number step = 0;
  step_number began = 0;
  trial_state before;
};

template <class Trouble>
step_number beginning_of(const Trouble& trouble, step_number step) {
  const bool is_known = !trouble.autopsy.empty() && trouble.autopsy.front().fault != step_fault::none;
  return is_known ? trouble.autopsy.front().step : step;
}

std::optional<mishap> mishap_in(const event& fact) {
  const trial_id trial = fact.trial.value_or(0);
  if (const auto* rollback = fact.as<events::rolled_back>())
    return mishap{trial, rollback->from_step, beginning_of(*rollback, rollback->from_step)};
  if (const auto* halt = fact.as<events::halted>()) return mishap{trial, halt->step, beginning_of(*halt, halt->step)};
  if (const auto* lost = fact.as<events::job_lost>(); lost != nullptr && lost->job.trains() && lost->step > 0)
    return mishap{trial, lost->step, lost->step};
  return std::nullopt;
}

/// The latest that fits the options.
std::optional<mishap> read_with_mishap(const path& directory, const replay_options& options, run_overview& run) {
  std::optional<mishap> latest;
  run = run_overview::read(directory, [&](const run_overview& so_far, const event& fact) {
    std::optional<mishap> found = mishap_in(fact);
    if (!found || found->trial != options.trial.value_or(found->trial)) return;
    if (options.step && options.step != found->step && options.step != found->began) return;
    found->before = so_far.state.trials.at(found->trial);
    // The event has been applied already.
    if (fact.as<events::rolled_back>() != nullptr) found->before.rollbacks.pop_back();
    latest = std::move(found);
  });
  return latest;
}

trial_config stored_trial_config(const run_overview& run, trial_id trial) {
  const path file = run.directory / layout::trial_config(trial);
  config_document document = config_document::parse(read_whole(real_file_system(), file), file);
  const json tree = upgrade_stored_config(document.tree(), run.state.first_format);
  document.replace_values(secret_store::of(real_file_system(), run.directory).revealed(tree));
  return parse_trial_config(document);
}

script_context context_of(const run_overview& run, const path& directory) {
  const events::run_started& started = run.state.started.value();
  script_context context{.run_id = started.id, .has_siblings = run.state.sweep || run.state.fork};
  if (run.state.inputs) {
    context.code_root = run.state.inputs->root;
    context.code_copy = directory / run.state.inputs->copy;
  }
  if (run.state.fork) context.fork_step = run.state.fork->step;
  return context;
}

}  // namespace

int replay_command(const std::string& place, const replay_options& options) {
  run_overview run;
  const std::optional<mishap> found = read_with_mishap(place, options, run);
  if (!run.state.started || !run.state.started->script || run.state.started->script->is_only_watched())
    throw input_error{place, "only the steps of a script that troupe can resume can be made again",
                      "for any other task, `troupe fork` goes on from a checkpoint"};
  if (!found && !options.step) throw input_error{place, "no step of this run has gone wrong", "name one with --step"};
  const trial_id id = found ? found->trial : options.trial.value_or(run.leader().value_or(0));
  if (!run.state.trials.contains(id))
    throw input_error{"--trial", "the run has no such trial", "`troupe status` lists them"};
  const trial_state& now = run.state.trials.at(id);
  const step_number step = options.step ? *options.step : found.value().began;
  if (const step_number reached = std::max(run.step(id), run.activity.at(id).reached); !found && step > reached)
    throw input_error{"--step", fmt::format("the run has come only as far as step {}", reached),
                      "name an earlier step"};

  trial_state then = found ? found->before : now;
  std::erase_if(then.checkpoints, [&](const auto& saved) {
    return !now.is_whole(saved.first) || now.checkpoints.at(saved.first).files != saved.second.files;
  });
  const trial_config config = stored_trial_config(run, id);
  const rate_scales rates = rollback_rule{config.recovery, then, run.state.fork ? &*run.state.fork : nullptr}.rates();
  const std::optional<examine_step> order = examination_of(then, rates, step);
  if (!order)
    throw input_error{"--step", fmt::format("no checkpoint before step {} is kept", step),
                      "name a later step; to keep more, raise checkpoint.keep"};

  const path directory = std::filesystem::absolute(place).lexically_normal();
  replay_request request{options, directory, to_toml(config.resolved), context_of(run, directory), *order, step};
  request.order.attempt.trial = id;
  for (std::size_t later = then.rollbacks.size(); later < now.rollbacks.size(); ++later)
    request.recorded_through = std::min(request.recorded_through, now.rollbacks[later].parts_at());
  print_line(fmt::format("making step {} again{}, from the checkpoint at step {}", step,
                         found ? " as it was when it went wrong" : "", order->start.checkpoint.value().step));
  become_worker(engine_kind::script, "replay", to_text(as_json(request)));
}

}  // namespace troupe
