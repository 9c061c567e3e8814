#pragma once

#include "messages/coordination.hpp"
#include "runtime/core/journal/journal.hpp"

namespace troupe {

/// Carries out commits in the order that makes every crash safe: a file is durable before the journal names it, and the
/// journal has let go of a file before it is removed.
class run_store {
public:
  run_store(file_system& files, path directory, journal_end end);

  /// Numbers and dates the commit's events in place.
  void apply(commit& change);

private:
  void move_files(const std::vector<file_move>& moves);
  void remove_leftovers(const attempt_id& attempt);

  file_system& files_;
  path directory_;
  journal_writer journal_;
};

/// Whether it holds nothing but `progress` events, if any.
bool is_mere_progress(const commit& change);
bool is_empty(const commit& change);

}  // namespace troupe
