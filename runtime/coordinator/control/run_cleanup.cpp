#include "runtime/coordinator/control/run_cleanup.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

template <class Predicate>
void remove_where(file_system& files, const path& folder, Predicate unwanted) {
  for (const std::string& name : files.list(folder))
    if (unwanted(name)) files.remove(folder / name);
}

void remove_temporary_files(file_system& files, const path& folder, int depth) {
  remove_where(files, folder, [](const std::string& name) { return name.ends_with(partial_suffix); });
  if (depth > 0)
    for (const std::string& name : files.list(folder)) remove_temporary_files(files, folder / name, depth - 1);
}

/// The step in a name such as step-00000250.jsonl. Files with other names are the user's, and stay.
std::optional<step_number> step_in(const std::string& name, std::string_view extension) {
  const std::optional<step_number> step = layout::step_in(name);
  return step && name == layout::step_name(*step) + std::string{extension} ? step : std::nullopt;
}

void remove_unjournalled(file_system& files, const path& directory, trial_id id, const trial_state& trial) {
  const std::set<std::string_view> used = trial.files_in_use();
  remove_where(files, directory / layout::checkpoints(id), [&](const std::string& name) {
    if (matches_pattern(layout::part_name("*"), name)) return !used.contains(name);
    const auto step = step_in(name, ".safetensors");
    return step && !trial.checkpoints.contains(*step);
  });
  for (const std::string& decoder : files.list(directory / layout::all_decodes(id)))
    remove_where(files, directory / layout::all_decodes(id) / decoder, [&](const std::string& name) {
      return step_in(name, ".jsonl") > trial.last_result({job_role::decoder, decoder});
    });
  remove_where(files, directory / layout::exports(id), [&](const std::string& name) {
    return (name == layout::best_export || name == layout::final_export || step_in(name, "")) &&
           !trial.exports.contains(name);
  });
}

}  // namespace

void remove_temporary_files(file_system& files, const path& directory, const run_state& state) {
  constexpr int deepest_code = 8;
  remove_temporary_files(files, directory, 0);
  for (const auto& [id, trial] : state.trials) {
    remove_temporary_files(files, directory / layout::trial(id), 0);
    remove_temporary_files(files, directory / layout::checkpoints(id), 0);
    remove_temporary_files(files, directory / layout::all_decodes(id), 1);
    remove_temporary_files(files, directory / layout::exports(id), deepest_code);
  }
}

void remove_unjournalled(file_system& files, const path& directory, const run_state& state) {
  remove_temporary_files(files, directory, state);
  for (const auto& [id, trial] : state.trials) remove_unjournalled(files, directory, id, trial);
}

}  // namespace troupe
