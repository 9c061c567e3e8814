#pragma once

#include "runtime/coordinator/store/store_commit.hpp"
#include "runtime/core/journal/journal.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

struct file_facts {
  std::string stamp;
  bool is_private = false;
  std::string why_not;  // If it cannot go to a store.
};

/// The regular files in a folder and below it, by their names there.
using folder_walk = std::function<std::map<std::string, file_facts>(const path& folder)>;
std::map<std::string, file_facts> walk_real_folder(const path& folder);

struct imaged_file {
  file_facts facts;
  std::shared_ptr<const readable_file> source;  // Null if the store has it. Being open, it outlives its removal.
  std::int64_t bytes = 0;
  bool may_change = false;  // The user's code writes it, and may cut it short at any moment.
};

/// What is to be the next commit.
struct run_image {
  std::string run;
  std::map<std::string, imaged_file> files;
  std::map<trial_id, std::vector<step_number>> left_out;
  std::map<trial_id, step_number> steps;           // Of the newest checkpoints.
  std::map<std::string, std::string> left_behind;  // Files that cannot go, and why.
  bool is_whole = true;                            // Nothing is left for a later commit.
};

/// The checkpoints that a trial keeps only for its user, and would come to the same end without.
std::set<step_number> spare_checkpoints(const trial_state& trial, const trial_config& config);

/// That of a trial that has started, less its secrets.
trial_config stored_trial_config(file_system& files, const path& run, trial_id trial);

/// Takes pictures of a run directory, without holding up the run that writes it.
class run_imager {
public:
  /// A job's log may show a secret, so with `has_secrets` it stays where it is.
  run_imager(file_system& files, path directory, folder_walk walk, bool has_secrets);

  /// In a hurry it adds no spare checkpoint. Throws `storage_error`.
  run_image take(const store_commit& stored, bool is_hurried);

private:
  /// Returns the trials whose files have changed, and -1 for those of the whole run.
  std::set<trial_id> read_on();
  void add_run_files();
  void add_trial_files(trial_id id);
  void add_checkpoints(trial_id id);
  /// Returns how many bytes of it the store lacks.
  std::int64_t add_checkpoint(trial_id id, const checkpoint_record& record);
  bool is_stored(trial_id id, const checkpoint_record& record) const;
  void add_folder(const std::string& folder, bool may_change);
  void add_file(const std::string& name, const file_facts& facts, bool may_change);
  void forget(const std::string& folder);

  file_system& files_;
  path directory_;
  folder_walk walk_;
  bool has_secrets_;
  run_state state_;
  journal_end end_;
  // While a picture is taken.
  const store_commit* stored_ = nullptr;
  bool is_hurried_ = false;
  run_image image_;
  std::map<trial_id, std::string> mismatches_;
  std::int64_t bytes_held_ = 0;
};

}  // namespace troupe
