#pragma once

#include <set>

#include "runtime/coordinator/store/store_commit.hpp"

namespace troupe {

/// A live writer has removed what was being fetched, several times over.
class store_moves_on : public outlet_error {
public:
  using outlet_error::outlet_error;
};

struct fetched_run {
  store_commit commit;
  std::set<std::string> damaged_files;  // They are left out, and the journal says so of a checkpoint.
  std::set<std::string> damaged_pieces;
};

/// Makes a folder hold the latest commit's files, and verifies each. Another call fetches only what has changed.
class run_fetcher {
public:
  using choice = std::function<bool(const std::string& name)>;

  run_fetcher(object_store& store, file_system& files, path folder)
      : store_{store}, files_{files}, folder_{std::move(folder)} {}

  /// Of the files that are `wanted`. None if the store holds no run.
  std::optional<fetched_run> fetch(const choice& wanted);

private:
  void fetch_files(fetched_run& run, const choice& wanted);
  void amend_journal(const fetched_run& run);

  object_store& store_;
  file_system& files_;
  path folder_;
  std::map<std::string, std::vector<stored_piece>> have_;
};

/// Whether a run can go on without this file of its own, and come to the same end.
bool can_do_without(const std::string& name);

}  // namespace troupe
