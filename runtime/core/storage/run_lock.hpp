#pragma once

#include <optional>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// One coordinator to a run directory. The kernel drops the lock however its holder ends, so it is never stale.
class run_lock {
public:
  /// Creates the directory and its `.lock` if need be. Throws `input_error` if another process holds the lock.
  explicit run_lock(const path& directory);

  /// The process that is running this directory. Zero if that is on another machine.
  static std::optional<int> holder(const path& directory);

  static constexpr const char* file_name = ".lock";

private:
  descriptor file_;
};

}  // namespace troupe
