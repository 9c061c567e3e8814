#include "runtime/coordinator/startup/run_cleanup.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_store.hpp"

namespace troupe {
namespace {

template <class Predicate>
void remove_where(file_system& files, const path& folder, Predicate unwanted) {
  for (const std::string& name : files.list(folder))
    if (unwanted(name)) try_removing([&] { files.remove(folder / name); });
}

void remove_temporary_files(file_system& files, const path& folder, int depth) {
  remove_where(files, folder, [](const std::string& name) {
    return name.ends_with(partial_suffix) ||
           matches_any(name, {"step-*.attempt-*.partial", "part-*.attempt-*.partial"});
  });
  if (depth > 0)
    for (const std::string& name : files.list(folder)) remove_temporary_files(files, folder / name, depth - 1);
}

/// The step in a name such as step-00000250.jsonl.
std::optional<step_number> step_in(const std::string& name, std::string_view extension) {
  const std::optional<step_number> step = layout::step_in(name);
  return step && name == layout::step_name(*step) + std::string{extension} ? step : std::nullopt;
}

bool names_export(const std::string& name) {
  return name == layout::best_export || name == layout::final_export || name.starts_with(layout::phase_export) ||
         step_in(name, "");
}

/// The files of the checkpoints that are beyond every one that the journal has heard of.
std::vector<path> checkpoints_ahead(file_system& files, const path& folder, const trial_state& trial) {
  std::vector<path> ahead;
  for (const std::string& name : files.list(folder))
    if (step_in(name, ".safetensors") > trial.furthest_saved && is_checkpoint_file(files, folder / name))
      ahead.push_back(folder / name);
  return ahead;
}

/// A kill can leave a checkpoint that the journal was about to list. But nothing is exported from such a one, and no
/// other is removed for it.
std::optional<path> proof_of_lost_lines(file_system& files, const path& directory, trial_id id,
                                        const trial_state& trial) {
  for (const std::string& name : files.list(directory / layout::exports(id))) {
    path folder = directory / layout::export_folder(id, name);
    if (names_export(name) && step_of_export(files, folder) > trial.furthest_saved) return folder;
  }
  const std::vector<path> ahead = checkpoints_ahead(files, directory / layout::checkpoints(id), trial);
  const bool has_way_on = std::ranges::any_of(trial.checkpoints, [&](const auto& listed) {
    return files.exists(directory / layout::checkpoint(id, listed.first));
  });
  // A trial's very first checkpoint has none before it.
  const bool is_first = ahead.size() == 1 && trial.checkpoints.empty();
  return ahead.empty() || has_way_on || is_first ? std::nullopt : std::optional{ahead.back()};
}

std::set<std::string> remove_unjournalled(file_system& files, const path& directory, trial_id id,
                                          const trial_state& trial) {
  const path checkpoints = directory / layout::checkpoints(id);
  std::set<std::string> used;
  for (const std::string_view name : trial.files_in_use()) used.emplace(name);
  std::set<std::string> strays;
  for (const path& ahead : checkpoints_ahead(files, checkpoints, trial)) {
    std::vector<path> own = parts_beside(files, ahead);
    own.push_back(ahead);
    for (const path& file : own)
      if (used.insert(file.filename()).second) strays.insert(layout::checkpoint_file(id, file.filename().string()));
  }
  remove_where(files, checkpoints, [&](const std::string& name) {
    return !used.contains(name) && is_checkpoint_file(files, checkpoints / name);
  });
  for (const std::string& decoder : files.list(directory / layout::all_decodes(id)))
    remove_where(files, directory / layout::all_decodes(id) / decoder, [&](const std::string& name) {
      return step_in(name, ".jsonl") > trial.last_result({job_role::decoder, decoder});
    });
  for (const std::string& name : files.list(directory / layout::exports(id)))
    if (names_export(name) && !trial.exports.contains(name))
      try_removing([&] { remove_export(files, directory / layout::export_folder(id, name)); });
  return strays;
}

}  // namespace

void check_journal_is_current(file_system& files, const path& directory, const run_state& state) {
  const trial_state unknown;
  for (const std::string& name : files.list(directory / path{layout::trial(0)}.parent_path())) {
    const auto id = static_cast<trial_id>(std::strtol(name.c_str(), nullptr, 10));
    if (name != std::to_string(id)) continue;
    const auto known = state.trials.find(id);
    if (const auto proof =
            proof_of_lost_lines(files, directory, id, known == state.trials.end() ? unknown : known->second))
      throw damaged_file{fmt::format(
          "{} is cut short, or is an older copy: it knows nothing of {}. Nothing has been changed, and the exports can "
          "be used as they are\n  fix: restore the newest journal, or start again in another --dir",
          (directory / layout::journal).string(), proof->lexically_relative(directory).string())};
  }
}

void remove_temporary_files(file_system& files, const path& directory, const run_state& state) {
  constexpr int deepest_code = 8;
  remove_temporary_files(files, directory, 0);
  remove_temporary_files(files, directory / layout::winner, deepest_code);
  for (const auto& [id, trial] : state.trials) {
    remove_temporary_files(files, directory / layout::trial(id), 0);
    remove_temporary_files(files, directory / layout::checkpoints(id), 0);
    remove_temporary_files(files, directory / layout::all_decodes(id), 1);
    remove_temporary_files(files, directory / layout::exports(id), deepest_code);
  }
}

std::map<trial_id, std::set<std::string>> remove_unjournalled(file_system& files, const path& directory,
                                                              const run_state& state) {
  remove_temporary_files(files, directory, state);
  std::map<trial_id, std::set<std::string>> strays;
  for (const auto& [id, trial] : state.trials)
    if (auto own = remove_unjournalled(files, directory, id, trial); !own.empty()) strays[id] = std::move(own);
  return strays;
}

}  // namespace troupe
