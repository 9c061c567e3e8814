#include "runtime/core/storage/run_store.hpp"

#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// All attempts append to one log, so only its length tells which lines led up to a failure.
void note_log_length(event& fact, const path& directory) {
  const auto length_of = [&](const job_id& job) -> std::optional<std::int64_t> {
    std::error_code absent;
    const std::uintmax_t bytes = std::filesystem::file_size(directory / layout::log(fact.trial.value(), job), absent);
    return absent ? std::nullopt : std::optional{static_cast<std::int64_t>(bytes)};
  };
  if (auto* lost = std::get_if<events::job_lost>(&fact.body)) lost->log_bytes = length_of(lost->job);
  if (auto* rollback = std::get_if<events::rolled_back>(&fact.body)) rollback->log_bytes = length_of(trainer_job);
}

}  // namespace

run_store::run_store(file_system& files, path directory, journal_end end)
    : files_{files}, directory_{std::move(directory)}, journal_{files, directory_ / layout::journal, end} {}

void run_store::apply(commit& change) {
  for (const std::string& name : change.directories) make_directories(files_, directory_ / name);
  for (const file_text& file : change.files) write_atomically(files_, directory_ / file.path, file.text);
  move_files(change.moves);
  for (event& fact : change.events) note_log_length(fact, directory_);
  journal_.append(change.events);
  for (const std::string& name : change.removals) files_.remove(directory_ / name);
  for (const attempt_id& attempt : change.leftovers) remove_leftovers(attempt);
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
  return change.directories.empty() && change.files.empty() && change.moves.empty() && change.removals.empty() &&
         change.leftovers.empty() &&
         std::ranges::all_of(change.events, [](const event& fact) { return fact.as<events::progress>() != nullptr; });
}

bool is_empty(const commit& change) { return change.events.empty() && is_mere_progress(change); }

}  // namespace troupe
