#pragma once

#include <set>

#include "messages/coordination.hpp"
#include "runtime/core/config/secrets.hpp"
#include "runtime/core/journal/journal.hpp"

namespace troupe {

/// Carries out commits in the order that makes every crash safe: a file is durable before the journal names it, and the
/// journal has let go of a file before it is removed.
class run_store {
public:
  /// Pins the files that are new to the run, and says which those were.
  using input_keeper = std::function<std::optional<events::inputs_added>(const files_used&)>;

  run_store(file_system& files, path directory, journal_end end, secret_store secrets = {}, input_keeper keep = {});

  /// These files of a trial are in no checkpoint that the journal knows. They stay until it has come to its end again.
  void add_strays(trial_id trial, std::set<std::string> names) { strays_[trial] = std::move(names); }

  /// Numbers and dates the commit's events in place, and hides their secrets.
  void apply(commit& change);

private:
  void move_files(const std::vector<file_move>& moves);
  void remove_strays(const event& fact);
  void remove_files(const commit& change);
  void remove_leftovers(const attempt_id& attempt);

  file_system& files_;
  path directory_;
  journal_writer journal_;
  secret_store secrets_;
  input_keeper keep_;
  std::set<std::string> unremoved_;
  std::map<trial_id, std::set<std::string>> strays_;
};

/// Calls `remove`, and returns whether the disk let it. NFS does not while the file is open elsewhere.
bool try_removing(const std::function<void()>& remove);

/// Whether it holds nothing but `progress` events, if any.
bool is_mere_progress(const commit& change);
bool is_empty(const commit& change);

}  // namespace troupe
