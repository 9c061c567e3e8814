// Starting a run and continuing one are the same thing: replay the journal, of which there may be none yet.
#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/core/journal/run_state.hpp"
#include "runtime/core/storage/run_store.hpp"

namespace troupe {

/// The resolved config of the run in `directory`, or none if a new run may start there.
/// Throws `input_error` if the directory holds anything else. Writes nothing.
std::optional<json> stored_config(file_system& files, const path& directory);

struct opened_run {
  run_state state;
  std::unique_ptr<run_store> store;  // Null if the run is finished and nothing has changed.
  std::vector<event> opening;        // What was journalled just now.
  std::vector<std::string> warnings;
};

/// Replays the journal, checks the plan against what is stored, deletes what was never journalled, and journals the
/// start. If the plan is refused, with an `input_error`, nothing has been touched. `recall` sees each event, those of
/// the opening last, so that the journal is read once.
opened_run open_run(file_system& files, const run_plan& plan, const std::function<void(const event&)>& recall = {},
                    run_store::input_keeper keep = {});

/// How `resolved` differs from the config that the run last had. Throws `input_error` if that makes it another run.
std::vector<events::config_changed> config_changes_since(const run_state& state, const json& stored,
                                                         const json& resolved, const run_config& source,
                                                         const secret_store& secrets);

/// Whether a trial is to be reopened. One that is reopened in vain just ends again, so this errs towards it.
bool may_go_on(const trial_state& trial, const std::vector<events::config_changed>& changes, bool retries, bool longer);

}  // namespace troupe
