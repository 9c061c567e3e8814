#include "runtime/coordinator/startup/run_opening.hpp"

#include "runtime/coordinator/startup/continuation_checks.hpp"
#include "runtime/coordinator/startup/run_cleanup.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/config_changes.hpp"
#include "runtime/core/config/stored_config.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"

namespace troupe {
namespace {

enum class journal_start { absent, torn, whole, foreign };

journal_start look_at_journal(file_system& files, const path& file) {
  constexpr std::string_view opening = R"({"seq":1,"event":"run_started")";
  if (!files.exists(file)) return journal_start::absent;
  const auto journal = files.open_for_reading(file);
  std::string start(static_cast<std::size_t>(std::min<std::int64_t>(journal->size(), 1 << 16)), '\0');
  journal->read(0, start);
  const std::string_view text = std::string_view{start}.substr(0, start.find('\0'));
  if (text.find("\"run_started\"") != std::string_view::npos && text.find('\n') != std::string_view::npos)
    return journal_start::whole;
  return opening.starts_with(text.substr(0, opening.size())) ? journal_start::torn : journal_start::foreign;
}

/// A script may write to `troupe.job.dir` before the run has started.
bool holds_only_own_files(file_system& files, const path& directory) {
  const path trial = directory / layout::trial(0);
  return files.list(trial.parent_path()) == std::vector<std::string>{trial.filename()} &&
         files.list(trial) == std::vector<std::string>{path{layout::own_files(0)}.filename()};
}

/// The step after which a lone trial goes on with the changes.
events::inputs_changed change_event(const run_state& state, std::vector<std::string> files) {
  events::inputs_changed change{.files = std::move(files), .trials_started = static_cast<int>(state.trials.size())};
  if (!state.sweep) change.step = state.trials.contains(0) ? state.trials.at(0).newest_whole().value_or(0) : 0;
  return change;
}

}  // namespace

change_list config_changes_since(const run_state& state, const json& stored, const json& resolved,
                                 const run_config& source, const secret_store& secrets) {
  json before =
      secrets.revealed(state.config ? as_json(*state.config) : upgrade_stored_config(stored, state.first_format));
  // What a script's evalers report is learned only from their first result, so until then the objective is a guess.
  const auto unscored = [](const auto& trial) { return trial.second.results.empty(); };
  if (state.started.value().script && objective_in(before) != objective_in(resolved) &&
      std::ranges::all_of(state.trials, unscored))
    before.erase("objective");
  return accepted_changes(before, resolved, source);
}

bool may_go_on(const trial_state& trial, const change_list& changes, bool retries, bool longer) {
  if (trial.halt && touches(changes, {"recovery.*"})) return true;
  if (trial.stop && trial.stop->outcome == trial_outcome::early_stopped && touches(changes, {"early_stop*"}))
    return true;
  if (!trial.ended) return trial.training_end && longer;
  const bool more_jobs = std::ranges::any_of(changes, [](const events::config_changed& change) {
    return change.old.text == "null" && (change.key.starts_with("evaler.") || change.key.starts_with("decoder."));
  });
  const bool more_work = more_jobs || touches(changes, {"export.*", "checkpoint.keep"});
  switch (trial.ended->outcome) {
  case trial_outcome::completed:
    return more_work || longer;
  case trial_outcome::early_stopped:
    return more_work;
  case trial_outcome::failed:
    return retries;
  default:
    return false;
  }
}

std::optional<json> stored_config(file_system& files, const path& directory) {
  const journal_start journal = look_at_journal(files, directory / layout::journal);
  const bool has_config = files.exists(directory / layout::config);
  if (has_config && (journal == journal_start::whole || files.exists(directory / layout::checkpoints(0)))) {
    if (journal == journal_start::absent)
      throw damaged_file{fmt::format("{} is missing\n  fix: restore it from a backup, or start again in another --dir",
                                     (directory / layout::journal).string())};
    return config_document::parse(read_whole(files, directory / layout::config), directory / layout::config).tree();
  }
  // A start that was cut short leaves a torn journal, and at most the config beside it.
  for (const std::string& name : files.list(directory)) {
    const bool ours = name == layout::journal || name == layout::config || name == partial_name(layout::config);
    // These are put in place before anything else.
    if ((name == layout::batch && files.exists(directory / name / layout::code)) || name == partial_name("fetched") ||
        name == partial_name(layout::fork) || name == partial_name(layout::secrets) ||
        (name == layout::secrets && (journal == journal_start::torn || files.exists(directory / layout::fork) ||
                                     files.exists(directory / partial_name(layout::fork)))) ||
        (name == path{layout::trial(0)}.parent_path() && holds_only_own_files(files, directory)) ||
        (name == layout::fork && files.exists(directory / name / layout::fork_origin)))
      continue;
    if (name != run_lock::file_name && name != "lost+found" && (!ours || journal != journal_start::torn))
      throw input_error{directory.string(), "this directory holds " + quoted_value(name) + ", and is not a troupe run",
                        "choose an empty or new directory with --dir"};
  }
  return std::nullopt;
}

opened_run open_run(file_system& files, const run_plan& plan, const std::function<void(const event&)>& recall,
                    run_store::input_keeper keep) {
  const std::optional<json> stored = stored_config(files, plan.directory);
  const json resolved = plan.resolved();
  opened_run run{.state = {.objective = plan.config.first().objective}};
  const auto apply = [&](const event& fact) {
    run.state.apply(fact);
    if (recall) recall(fact);
  };
  journal_end end;
  const path journal = plan.directory / layout::journal;
  if (stored) end = read_journal(files, journal, apply);
  if (!run.state.started && files.exists(plan.directory / layout::checkpoints(0)))
    throw damaged_file{fmt::format(
        "{}:1: the journal has lost its start\n  fix: restore it from a backup, or start again in another --dir",
        journal.string())};

  events::run_started start = plan.start_event(run.state.started.has_value());
  if (run.state.started) start.id = run.state.started->id;
  change_list changes;
  std::vector<std::string> changed_inputs = plan.changed_inputs;
  if (stored && run.state.started) {
    check_journal_is_current(files, plan.directory, run.state);
    // A search's trials go on with the values that it chose.
    for (auto& [id, trial] : run.state.trials)
      if (trial.started && plan.secrets.guards_any())
        trial.started->params.text = to_text(plan.secrets.revealed(as_json(trial.started->params)));
    changes = config_changes_since(run.state, *stored, resolved, plan.config, plan.secrets);
    continuation checked = check_continuation(files, plan, run.state, changes);
    run.warnings = std::move(checked.warnings);
    changed_inputs.insert(changed_inputs.end(), checked.changed_inputs.begin(), checked.changed_inputs.end());
  }

  const bool finished = run.state.is_over();
  // What failed a trial may have passed since. A sweep that is continued after a kill first does the others.
  const bool retries = !plan.config.sweep() || finished;
  const bool script_is_longer = start.script && run.state.started && run.state.started->script &&
                                run.state.started->script->replicas == start.script->replicas &&
                                run.state.started->script->last_step != start.script->last_step;
  const bool longer = script_is_longer || touches(changes, {"train.max_steps", "train.max_epochs"});
  commit opening{.events = {{start}}};
  if (plan.fork && !run.state.fork) opening.events.push_back({*plan.fork});
  for (const auto& [id, trial] : run.state.trials)
    if (may_go_on(trial, changes, retries, longer)) opening.events.push_back({events::trial_reopened{}, id});
  for (const events::config_changed& change : changes) opening.events.push_back({change});

  // Last, so that if the tail is torn, the changes are found again.
  if (!run.state.config || !changes.empty()) opening.events.push_back({events::config_settled{{to_text(resolved)}}});

  make_directories(files, plan.directory);
  if (finished && opening.events.size() == 1) {
    remove_unjournalled(files, plan.directory, run.state);
    return run;
  }
  // Before a trial is reopened, which a torn tail must not leave without them.
  if (run.state.inputs != plan.inputs)
    opening.events.insert(opening.events.begin() + 1, {events::inputs_pinned{plan.inputs}});
  if (!changed_inputs.empty())
    opening.events.insert(opening.events.begin() + 1, {change_event(run.state, changed_inputs)});
  // This syncs what was read back, which has to happen before anything is deleted on the strength of it.
  run.store = std::make_unique<run_store>(files, plan.directory, end, plan.secrets, std::move(keep));
  for (auto& [id, names] : remove_unjournalled(files, plan.directory, run.state))
    run.store->add_strays(id, std::move(names));
  plan.secrets.save(files, plan.directory);
  write_atomically(files, plan.directory / layout::config, to_toml(plan.secrets.hidden(resolved)));
  run.store->apply(opening);
  for (const event& fact : opening.events) apply(fact);
  run.opening = std::move(opening.events);
  return run;
}

}  // namespace troupe
