#include "runtime/coordinator/startup/earlier_run.hpp"

#include "runtime/coordinator/inputs/input_files.hpp"
#include "runtime/coordinator/inputs/released_inputs.hpp"
#include "runtime/coordinator/startup/run_opening.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/stored_config.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// Whatever they are called, since data may move.
std::set<std::string> data_set_hashes(const input_records& files) {
  std::set<std::string> hashes;
  for (const auto& [file, input] : files)
    if (input.kind == input_kind::data_set) hashes.insert(input.hash);
  return hashes;
}

}  // namespace

std::optional<earlier_run> earlier_run::in(const path& directory) {
  std::optional<json> stored = stored_config(real_file_system(), directory);
  if (!stored) return std::nullopt;
  earlier_run run;
  run.directory_ = directory;
  run.stored_ = std::move(*stored);
  run.state_.take_config(run.stored_);
  read_journal(real_file_system(), directory / layout::journal, [&](const event& fact) { run.state_.apply(fact); });
  run.stored_ = upgrade_stored_config(std::move(run.stored_), run.state_.first_format);
  return run.state_.started ? std::optional{std::move(run)} : std::nullopt;
}

bool earlier_run::is_finished() const {
  if (!state_.is_over()) return false;
  if (state_.sweep || !state_.trials.contains(0)) return true;
  const trial_state& trial = state_.trials.at(0);
  return !trial.ended || trial.ended->outcome != trial_outcome::failed ||
         trial.newest_whole().value_or(0) <= (state_.fork ? state_.fork->step : 0);
}

std::optional<run_inputs> earlier_run::inputs_for(const run_config& config) const {
  std::optional<run_inputs> inputs = state_.inputs;
  if (!inputs && state_.started.value().format == 1) inputs = released_inputs(directory_, *state_.started, stored_);
  if (inputs) inputs = moved_to(std::move(*inputs), home_of(config.first()));
  return inputs;
}

std::vector<events::config_changed> earlier_run::config_changes(const run_config& config) const {
  const std::optional<script_facts>& script = state_.started.value().script;
  const run_config whole = script ? config.with_declared(*script) : config;
  secret_store secrets = secret_store::of(real_file_system(), directory_);
  secrets.learn(whole.resolved());
  return config_changes_since(state_, stored_, whole.resolved(), whole, secrets);
}

bool earlier_run::would_end_sooner(const run_config& config) const {
  const train_config& train = config.first().train;
  const std::optional<script_facts>& script = state_.started.value().script;
  const std::optional<step_number> last =
      train.max_steps || train.max_epochs || !script ? train.max_steps : script->own_last_step;
  return !state_.sweep && last && state_.trials.contains(0) && state_.trials.at(0).newest_whole() > last;
}

earlier_run::likeness earlier_run::likeness_to(const run_config& config) const {
  std::vector<events::config_changed> changes;
  try {
    changes = config_changes(config);
  } catch (const input_error&) {
    return likeness::another_run;
  }
  if (const std::optional<run_inputs> inputs = inputs_for(config)) {
    if (!changed_files(*inputs).empty() ||
        !std::ranges::includes(data_set_hashes(data_sets_of(config.first())), data_set_hashes(inputs->files)))
      return likeness::another_run;
  }
  if (changes.empty()) return likeness::same;
  return would_end_sooner(config) ? likeness::another_run : likeness::continuable;
}

bool earlier_run::check_config(const run_config& config) const {
  const std::optional<script_facts>& script = state_.started.value().script;
  // Only the script can say whether it has a job that the config now names.
  for (const auto& [job, scorer] : config.first().scorers)
    if (script && std::ranges::count(script->scorers, job) == 0) return false;
  const std::vector<events::config_changed> changes = config_changes(config);
  const auto may_reach_script = [](const events::config_changed& change) {
    // A project that has moved still has the same inputs.
    return !matches_any(change.key, {"task.file", "task.directory"}) &&
           matches_any(change.key, {"task.*", "train.max_*", "train.replicas", "sweep.*"});
  };
  return state_.is_over() && std::ranges::none_of(changes, may_reach_script) &&
         std::ranges::none_of(state_.trials,
                              [&](const auto& trial) { return may_go_on(trial.second, changes, true, false); });
}

std::vector<std::string> earlier_run::changes_to_accept(const run_config& config, on_changes way) const {
  const std::optional<run_inputs> inputs = inputs_for(config);
  if (!inputs) return {};
  std::vector<std::string> changed;
  std::vector<std::string> without_copy;
  for (const auto& [file, input] : changed_files(*inputs)) {
    changed.push_back(input_name(inputs->home, file));
    if (!input.is_pinned() ||
        describe_input(directory_ / inputs->copy / layout::pinned(inputs->root, file), input.kind) != input)
      without_copy.push_back(changed.back());
  }
  if (changed.empty() || way == on_changes::accept || (way == on_changes::as_it_was && without_copy.empty()))
    return changed;

  constexpr std::size_t longest_list = 2000;
  const std::string first_way = without_copy.empty()
                                    ? "add --as-it-was to go on from the run's own copies"
                                    : fmt::format("put back {}, of which the run has no copy for --as-it-was",
                                                  abridged(joined(without_copy), longest_list));
  throw input_error{directory_.string(), "changed since this run began: " + abridged(joined(changed), longest_list),
                    first_way +
                        "; or add --accept-changes to go on with the changes; or start anew with another --dir" +
                        (config.resolved().contains("store") ? " and --store" : "")};
}

task_inspected earlier_run::last_inspection() const {
  const events::run_started& start = state_.started.value();
  return {.code_fingerprint = start.code, .platform = start.platform, .script = start.script};
}

}  // namespace troupe
