#include "runtime/coordinator/control/run_opening.hpp"

#include "runtime/coordinator/control/run_cleanup.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/config_changes.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"

namespace troupe {
namespace {

using change_list = std::vector<events::config_changed>;

constexpr const char* new_run_fix = "change it back to continue, or start a new run with --dir";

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

bool touches(const change_list& changes, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(changes,
                             [&](const events::config_changed& change) { return matches_any(change.key, patterns); });
}

/// A trial that is reopened in vain just ends again, so this errs towards reopening.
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

void check_not_shortened(const run_plan& plan, const run_state& state, const change_list& changes) {
  for (const events::config_changed& change : changes) {
    const std::string where = plan.config.document().origin(split(change.key, '.')) + ": " + change.key;
    const std::string what = fmt::format("was {}, and is now {}, which would shorten the run",
                                         change.old.text == "null" ? "not set" : change.old.text, change.new_.text);
    if (change.key == "sweep.max_trials" && plan.config.trials() < state.started->trials)
      throw input_error{where, what, new_run_fix};
    if (!change.key.starts_with("train.max_")) continue;
    for (const auto& [id, trial] : state.trials) {
      if (!trial.started || trial.started->last_step == 0) continue;
      // It may have been extended since it started, and must still end at a scheduled checkpoint.
      step_number least = trial.started->last_step.value_or(0);
      for (const auto& [step, record] : trial.checkpoints)
        least = std::max(least, record.scheduled() ? step : step + 1);
      const trial_plan now = plan.trial(id, trial.started);
      if (now.start.last_step.value_or(now.config.train.max_steps.value_or(least)) < least)
        throw input_error{where, what, new_run_fix};
    }
  }
}

void compare_scripts(const script_facts& before, const script_facts& now, const run_plan& plan) {
  compare_states(before, now, plan, new_run_fix);
  const bool comparable = before.replicas == now.replicas;
  for (const auto& [name, rate] : now.rates)
    if (comparable && before.rates.contains(name) && before.rates.at(name) != rate)
      throw input_error{
          plan.config.document().origin({"task"}),
          fmt::format("the learning rate {} was {} when this run started, and is now {}; the checkpoint's "
                      "would take its place",
                      name, before.rates.at(name), rate),
          fmt::format("change it back to continue, or go on at the new rate with `troupe fork {} --step "
                      "last --dir NEW`",
                      plan.directory.string())};
  if (comparable && before.last_step && now.last_step && *now.last_step < *before.last_step)
    throw input_error{plan.config.document().origin({"task"}),
                      fmt::format("the loop had {} when this run started, and now has {}, which would shorten the run",
                                  counted(*before.last_step, "step"), *now.last_step),
                      new_run_fix};
}

std::vector<std::string> compare_starts(const events::run_started& before, const events::run_started& now,
                                        const run_plan& plan, const change_list& changes) {
  const auto differs = [&](const std::string& name) {
    return before.code == now.code ? before.data.at(name) != now.data.at(name)
                                   : before.data_outline.at(name) != now.data_outline.at(name);
  };
  for (const auto& [name, fingerprint] : now.data)
    if (before.data.contains(name) && differs(name))
      throw input_error{
          plan.config.document().origin({"data", name}) + ": data." + name,
          fmt::format("its content has changed since this run started: the fingerprint was {}, and is now {}",
                      before.data.at(name), fingerprint),
          new_run_fix};
  if (before.script && now.script) compare_scripts(*before.script, *now.script, plan);
  std::vector<std::string> warnings;
  const auto warn = [&](const std::string& what) {
    warnings.push_back(what + ", so the weights may differ from an undisturbed run's");
  };
  if (before.code != now.code) warn("the task's code has been edited");
  if (before.script && now.script)
    for (const auto& [file, hash] : now.script->opened)
      if (before.script->opened.contains(file) && before.script->opened.at(file) != hash)
        warn(file + " has been edited");
  if (before.platform != now.platform)
    warn(fmt::format("this run was on other hardware or another build ({}; now {})", before.platform, now.platform));
  if (touches(changes, {"train.threads"})) warn("train.threads has changed");
  const auto count = [](const json_text& value) { return value.text == "null" ? "1" : value.text; };
  for (const events::config_changed& change : changes)
    if (change.key == "train.replicas" && count(change.old) != count(change.new_))
      warnings.push_back(
          fmt::format("train.replicas was {} and is now {}, so the weights will not have the bytes of an "
                      "undisturbed run's",
                      count(change.old), count(change.new_)));
  return warnings;
}

}  // namespace

void compare_states(const script_facts& before, const script_facts& now, const run_plan& plan, const char* fix) {
  const auto refuse = [&](const std::string& what) {
    throw input_error{plan.config.document().origin({"task"}), what, fix};
  };
  const auto shown = [](const std::optional<std::int64_t>& number) {
    return number ? std::to_string(*number) : "unknown";
  };
  const bool comparable = before.replicas == now.replicas;
  if (comparable && before.data_length != now.data_length)
    refuse(fmt::format("the length of the loop's data was {} when this run started, and is now {}",
                       shown(before.data_length), shown(now.data_length)));
  if (keys_of(before.state) != keys_of(now.state))
    refuse(fmt::format("`state` held {} when this run started, and now holds {}", joined(keys_of(before.state)),
                       joined(keys_of(now.state))));
  for (const auto& [name, description] : now.state)
    if (before.state.at(name) != description)
      refuse(fmt::format("{} in `state` has other tensors or shapes than when this run started", quoted_value(name)));
}

std::optional<json> stored_config(file_system& files, const path& directory) {
  const journal_start journal = look_at_journal(files, directory / layout::journal);
  const bool has_config = files.exists(directory / layout::config);
  if (has_config && (journal == journal_start::whole || files.exists(directory / layout::trial(0)))) {
    if (journal == journal_start::absent)
      throw damaged_file{fmt::format("{} is missing\n  fix: restore it from a backup, or start again in another --dir",
                                     (directory / layout::journal).string())};
    return config_document::parse(read_whole(files, directory / layout::config), directory / layout::config).tree();
  }
  // A start that was cut short leaves a torn journal, and at most the config beside it.
  for (const std::string& name : files.list(directory)) {
    const bool ours = name == layout::journal || name == layout::config || name == partial_name(layout::config);
    // A fork's first checkpoint is put in place before anything else.
    if (name == partial_name(layout::fork) ||
        (name == layout::fork && files.exists(directory / name / layout::fork_origin)))
      continue;
    if (name != run_lock::file_name && name != "lost+found" && (!ours || journal != journal_start::torn))
      throw input_error{directory.string(), "this directory holds " + quoted_value(name) + ", and is not a troupe run",
                        "choose an empty or new directory with --dir"};
  }
  return std::nullopt;
}

opened_run open_run(file_system& files, const run_plan& plan, const std::function<void(const event&)>& recall) {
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
  if (!run.state.started && files.exists(plan.directory / layout::trial(0)))
    throw damaged_file{fmt::format(
        "{}:1: the journal has lost its start\n  fix: restore it from a backup, or start again in another --dir",
        journal.string())};

  events::run_started start = plan.start_event(run.state.started.has_value());
  if (run.state.started) start.id = run.state.started->id;
  change_list changes;
  if (stored && run.state.started) {
    json before = run.state.config ? as_json(*run.state.config) : *stored;
    // What a script's evalers report is learned only from their first result, so until then the objective is a guess.
    const auto unscored = [](const auto& trial) { return trial.second.results.empty(); };
    if (start.script && objective_in(before) != objective_in(resolved) &&
        std::ranges::all_of(run.state.trials, unscored))
      before.erase("objective");
    changes = accepted_changes(before, resolved, plan.config.document());
    check_not_shortened(plan, run.state, changes);
    run.warnings = compare_starts(*run.state.started, start, plan, changes);
  }

  const std::optional<events::run_ended>& ended = run.state.ended;
  const bool finished =
      ended && (ended->outcome == run_outcome::completed || (ended->outcome == run_outcome::failed && !ended->aborted));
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
  // This syncs what was read back, which has to happen before anything is deleted on the strength of it.
  run.store = std::make_unique<run_store>(files, plan.directory, end);
  remove_unjournalled(files, plan.directory, run.state);
  write_atomically(files, plan.directory / layout::config, to_toml(resolved));
  run.store->apply(opening);
  for (const event& fact : opening.events) apply(fact);
  run.opening = std::move(opening.events);
  return run;
}

}  // namespace troupe
