#include "runtime/coordinator/startup/export_repair.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
void export_repair::recall(const event& fact) {
  if (const auto* start = fact.as<events::run_started>()) now_ = {.code = start->code, .code_copy = start->code_copy};
  if (const auto* done = fact.as<events::exported>(); done != nullptr && fact.trial)
    exports_[{*fact.trial, done->name}] = {done->fingerprint, now_.code, now_.code_copy};
}

export_repair::outcome export_repair::mend(file_system& files, const run_plan& plan, const run_state& state) const {
  outcome result;
  for (const auto& [id, trial] : state.trials) {
    for (const auto& [name, step] : trial.exports) {
      const std::string folder = layout::export_folder(id, name);
      const std::optional<std::string> found = fingerprint_if_whole(files, plan.directory / folder);
      // A kill can leave a newer export than the journal knows of, which the trial goes on to write again.
      const std::string& journalled = exports_.at({id, name}).fingerprint;
      if (found && (!trial.ended || found == journalled)) continue;
      // The first release journalled none.
      if (found && journalled.empty() && step_of_export(files, plan.directory / folder) == step) continue;
      (mend_export(files, plan, id, trial, name) ? result.mended : result.lost).push_back(folder);
    }
  }
  // A run that goes on writes best/ at its end.
  if (!state.ended || !state.ended->best_trial) return result;
  const trial_id id = *state.ended->best_trial;
  const bool scored = state.trials.at(id).ended.value().best.has_value();
  const export_winner winner{id, scored ? layout::best_export : layout::final_export};
  const std::string source = layout::export_folder(id, winner.name);
  if (!files.exists(plan.directory / source) || std::ranges::count(result.lost, source) > 0 ||
      is_copy_of_export(files, plan.directory / source, plan.directory / layout::winner))
    return result;
  write_winner(files, plan.directory, winner);
  result.mended.emplace_back(layout::winner);
  return result;
}

bool export_repair::mend_export(file_system& files, const run_plan& plan, trial_id id, const trial_state& trial,
                                const std::string& name) const {
  const written& before = exports_.at({id, name});
  const path folder = plan.directory / layout::export_folder(id, name);
  std::vector<path> twins{plan.directory / layout::winner};
  for (const auto& [other, step] : trial.exports) twins.push_back(plan.directory / layout::export_folder(id, other));
  for (const path& twin : twins) {
    if (fingerprint_if_whole(files, twin) != before.fingerprint) continue;
    copy_export(files, twin, folder);
    return true;
  }
  const step_number step = trial.exports.at(name);
  if (!trial.checkpoints.contains(step)) return false;
  const trial_plan own = plan.trial(id, trial.started);
  const task_inspected& found = plan.inspected(own.config);
  // The code that trained it, and none rather than another.
  std::vector<std::string> code = before.code == plan.start_event(true).code ? found.code_files : decltype(code){};
  if (code.empty() && !before.code_copy.empty()) code = plan.copied_code(found, before.code_copy);
  try {
    write_export(files, plan.directory, {id, name, trial.checkpoint(step), own.exported_task, code});
    return true;
  } catch (const damaged_file&) {
    return false;
  }
}

}  // namespace troupe
