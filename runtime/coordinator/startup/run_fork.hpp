#pragma once

#include "runtime/coordinator/plan/run_plan.hpp"
#include "runtime/coordinator/startup/parent_history.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/core/storage/checkpoint.hpp"

namespace troupe {

/// Starts a run from another's checkpoint. The new run's fork/ gets all that it needs of the parent, in one rename, so
/// the same command goes on after a kill whatever has become of the parent.
class run_fork {
public:
  /// Throws `input_error` if the parent has no such checkpoint, or `directory` holds another run.
  run_fork(file_system& files, const fork_request& request, const path& directory);

  /// The parent trial's, which the command's changes apply to.
  config_document config() const;
  /// The parent's, until the fork has its own.
  const secret_store& secrets() const { return secrets_; }
  /// Refuses what cannot apply to the saved state.
  void check(const run_plan& plan);
  /// Call with the run's lock.
  void install(const run_plan& plan);

private:
  void open_parent(fork_request request);
  void check_data_and_state(const run_plan& plan) const;

  file_system& files_;
  std::string config_text_;
  events::forked origin_;
  secret_store secrets_;
  // Until fork/ exists. The files are held open, since a live parent may remove them at any moment.
  std::unique_ptr<stored_view> view_;  // Of a parent that is in a store.
  std::optional<parent_history> parent_;
  json parent_config_;
  std::vector<std::unique_ptr<readable_file>> sources_;
  std::optional<checkpoint_reader> checkpoint_;
};

/// Null unless the directory has a fork/.
std::shared_ptr<const events::forked> fork_origin_in(file_system& files, const path& directory);

}  // namespace troupe
