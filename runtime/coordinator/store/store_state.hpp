#pragma once

#include "messages/json.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// store.json: how far a run's store has come.
struct store_state {
  int format = 1;
  std::string url;
  double time = 0;  // Of its latest commit. Zero if it has none.
  std::int64_t journal_bytes = 0;
  std::map<trial_id, step_number> steps;
  bool is_whole = false;  // That commit has left nothing for later.
  std::string problem;
  // For a folder that holds only what a view has fetched.
  bool is_view = false;
  bool is_live = false;

  /// None if the run has no store.
  static std::optional<store_state> of(const path& directory);
  /// Whether the store has that directory as it is now.
  bool is_current(const path& directory) const;
  void save(const path& directory) const;
};

}  // namespace troupe
