#pragma once

#include <mutex>

#include "runtime/views/many_runs/run_digest.hpp"

namespace troupe {

/// For a run that has ended, so that no list has to read its journal. If that cannot be written, lists only take
/// longer.
void leave_digest(const run_overview& run);

/// The digests of a folder's runs, kept in the user's cache for as long as their journals stay as they are. It only
/// saves time, so a cache that cannot be read or written is no error. Several threads may use it.
class digest_cache {
public:
  explicit digest_cache(const path& folder);

  /// None if the journal has to be read.
  std::optional<run_digest> known(const path& directory);
  /// Never throws: what is wrong with a run is in its digest.
  run_digest get(const path& directory);
  /// Forgets all runs but these.
  void save(const std::vector<path>& directories);

  struct entry {
    std::string stamp;
    run_digest digest;
  };

private:
  path folder_;
  path file_;  // Empty if the user has no cache.
  std::mutex mutex_;
  std::map<std::string, entry> entries_;
  bool changed_ = false;
};

}  // namespace troupe
