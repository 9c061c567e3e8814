#include "runtime/core/storage/run_store.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// All attempts append to one log, so only its length tells which lines led up to a failure.
void note_log_length(event& fact, const path& directory) {
  const auto length_of = [&](const job_id& job) -> std::optional<std::int64_t> {
    std::error_code absent;
    const std::uintmax_t bytes =
        std::filesystem::file_size(directory / layout::log(fact.trial.value_or(0), job), absent);
    return absent ? std::nullopt : std::optional{static_cast<std::int64_t>(bytes)};
  };
  std::visit(overloaded{[&](events::job_lost& e) { e.log_bytes = length_of(e.job); },
                        [&](auto& e) {
                          if constexpr (requires { e.log_bytes; }) e.log_bytes = length_of(trainer_job);
                        }},
             fact.body);
}

void hide_secrets(event& fact, const secret_store& secrets) {
  const auto hide = [&](json_text& value, const std::string& key) {
    value.text = to_text(secrets.hidden(as_json(value), key));
  };
  const auto mask = [&](std::string& text) {
    if (!text.empty()) text = secrets.masked(std::move(text));
  };
  const auto mask_findings = [&](step_findings& found) {
    mask(found.failure);
    if (found.origin && found.origin->place) mask(found.origin->place->text);
  };
  const auto mask_stack = [&](process_stack& stack) {
    if (stack.own) mask(stack.own->text);
  };
  std::visit(
      overloaded{[&](events::config_settled& e) { hide(e.config, ""); },
                 [&](events::config_changed& e) {
                   hide(e.old, e.key);
                   hide(e.new_, e.key);
                 },
                 [&](events::trial_started& e) { hide(e.params, ""); }, [&](events::job_warned& e) { mask(e.text); },
                 [&](events::script_finished& e) { mask(e.output); },
                 [&](auto& e) {
                   if constexpr (requires { e.reason; }) mask(e.reason);
                   if constexpr (requires { e.autopsy; }) std::ranges::for_each(e.autopsy, mask_findings);
                   if constexpr (requires { e.stacks; }) std::ranges::for_each(e.stacks, mask_stack);
                 }},
      fact.body);
}

}  // namespace

bool try_removing(const std::function<void()>& remove) try {
  remove();
  return true;
} catch (const storage_error&) {
  return false;
}

run_store::run_store(file_system& files, path directory, journal_end end, secret_store secrets, input_keeper keep)
    : files_{files},
      directory_{std::move(directory)},
      journal_{files, directory_ / layout::journal, end},
      secrets_{std::move(secrets)},
      keep_{std::move(keep)} {}

void run_store::apply(commit& change) {
  for (const std::string& name : change.directories) make_directories(files_, directory_ / name);
  for (const std::string& name : change.private_files) files_.make_private(directory_ / name);
  for (const file_text& file : change.files) write_atomically(files_, directory_ / file.path, file.text);
  for (const file_move& copy : change.copies) copy_atomically(files_, directory_ / copy.from, directory_ / copy.to);
  for (const file_move& move : change.moves) {
    unremoved_.erase(move.to);
    for (auto& [trial, names] : strays_) names.erase(move.to);
    if (move.is_new && files_.exists(directory_ / move.to) && !is_checkpoint_file(files_, directory_ / move.to))
      set_aside(files_, directory_ / move.to);
  }
  for (const file_move& copy : change.copies)
    for (auto& [trial, names] : strays_) names.erase(copy.to);
  move_files(change.moves);
  for (const files_used& used : change.used)
    if (auto added = keep_ ? keep_(used) : std::nullopt) change.events.push_back({std::move(*added)});
  for (event& fact : change.events) {
    note_log_length(fact, directory_);
    hide_secrets(fact, secrets_);
    remove_strays(fact);
  }
  journal_.append(change.events);
  remove_files(change);
  for (const attempt_id& attempt : change.leftovers) try_removing([&] { remove_leftovers(attempt); });
}

/// Before the end is journalled, since no later command would dare.
void run_store::remove_strays(const event& fact) {
  const auto* end = fact.as<events::trial_ended>();
  if (end == nullptr || end->outcome == trial_outcome::failed || !strays_.contains(fact.trial.value())) return;
  for (const std::string& name : take_entry(strays_, *fact.trial))
    try_removing([&] { files_.remove(directory_ / name); });
  files_.sync_directory(directory_ / layout::checkpoints(*fact.trial));
}

/// What is left over is tried again with the next removal, and when a command ends or begins.
void run_store::remove_files(const commit& change) {
  constexpr std::size_t most_retried = 1000;
  // An export may be written again at any moment, by another thread, so it has to wait for the command's end.
  for (const std::string& name : change.export_removals)
    try_removing([&] { remove_export(files_, directory_ / name); });
  if (change.removals.empty()) return;
  unremoved_.insert(change.removals.begin(), change.removals.end());
  for (const std::string& name : std::exchange(unremoved_, {}))
    if (!try_removing([&] { files_.remove(directory_ / name); }) && unremoved_.size() < most_retried)
      unremoved_.insert(name);
}

/// A folder's last file is named only once the others are durable, as a checkpoint's own file is after its parts.
void run_store::move_files(const std::vector<file_move>& moves) {
  for (auto first = moves.begin(); first != moves.end();) {
    const path folder = path{first->to}.parent_path();
    const auto end =
        std::find_if(first, moves.end(), [&](const file_move& move) { return path{move.to}.parent_path() != folder; });
    const auto last = std::prev(end);
    for (auto move = first; move != last; ++move) files_.rename(directory_ / move->from, directory_ / move->to);
    if (first != last) files_.sync_directory(directory_ / folder);
    publish(files_, directory_ / last->from, directory_ / last->to);
    first = end;
  }
}

void run_store::remove_leftovers(const attempt_id& attempt) {
  if (attempt.job.role == job_role::evaler) return;
  const path folder = directory_ / (attempt.job.trains() ? layout::checkpoints(attempt.trial)
                                                         : layout::decodes(attempt.trial, attempt.job));
  for (const std::string& name : files_.list(folder))
    if (name.ends_with(layout::staging_suffix(attempt))) files_.remove(folder / name);
}

bool is_mere_progress(const commit& change) {
  return change.directories.empty() && change.files.empty() && change.copies.empty() && change.moves.empty() &&
         change.removals.empty() && change.leftovers.empty() && change.private_files.empty() && change.used.empty() &&
         change.export_removals.empty() &&
         std::ranges::all_of(change.events, [](const event& fact) { return fact.as<events::progress>() != nullptr; });
}

bool is_empty(const commit& change) { return change.events.empty() && is_mere_progress(change); }

}  // namespace troupe
