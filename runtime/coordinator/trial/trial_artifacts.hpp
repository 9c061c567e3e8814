#pragma once

#include "runtime/coordinator/policy/export_rules.hpp"
#include "runtime/coordinator/trial/trial_verdict.hpp"

namespace troupe {

/// A trial's files: which exports to make, which checkpoints to keep, and which to train again.
class trial_artifacts {
public:
  trial_artifacts(trial_ledger& ledger, const trial_verdict& verdict);

  void on(const export_done& done);
  void on(const export_failed& failure);
  void on_damage(step_number step, const std::string& reason);

  void steer_exports();
  /// The trial is complete, and all that follows from that is on disk.
  bool settled() const {
    return verdict_.is_complete() && !exporting_ && exports().missing.empty() && !checkpoint_to_repair();
  }
  bool exporting() const { return exporting_.has_value(); }

  /// A damaged checkpoint that something needs is trained again from the one before it.
  std::optional<step_number> checkpoint_to_repair() const;
  /// `in_use` is the checkpoint that a trainer may be loading.
  void remove_expired(bool may_continue, std::optional<step_number> in_use);
  void remove_checkpoint(const checkpoint_ref& checkpoint);
  /// Those of its files that no checkpoint has any more.
  void remove_unused_files(const checkpoint_ref& checkpoint);
  /// Removes the decodes of the steps after `last`, and returns the checkpoints, which go once they are void.
  std::vector<checkpoint_ref> void_after(step_number last);
  void remove_exports_after(step_number last);
  void remove_outdated_final();
  /// `best` and `final` are the last phase's.
  void remove_exports_of_phase();
  /// Gives a fork's trial its first checkpoint.
  void copy_from_parent();

private:
  const trial_state& state() const { return ledger_.state(); }
  export_needs exports() const;
  std::set<step_number> needed_checkpoints() const;
  void remove_export(const std::string& name);

  trial_ledger& ledger_;
  const trial_verdict& verdict_;
  std::optional<wanted_export> exporting_;
  std::map<step_number, int> times_damaged_;
};

}  // namespace troupe
