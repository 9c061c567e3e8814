#pragma once

#include "runtime/worker/data/data_source.hpp"

namespace troupe {

/// The files that a worker has loaded, kept from one job to the next.
class source_cache {
public:
  struct entry {
    std::shared_ptr<const data_source> source;
    std::string stamp;  // Of the files, when they were loaded.
  };

  /// Loads the files again if they have been written since. Throws `input_error`.
  entry get(const data_config& data, const task_config& task);

  /// Drops what `data` does not name, so that a sweep over files holds one trial's at a time.
  void keep_only(const data_configs& data, const task_config& task);

private:
  std::map<std::string, entry> loaded_;
};

}  // namespace troupe
