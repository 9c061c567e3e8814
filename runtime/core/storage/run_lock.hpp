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
  run_lock(const run_lock&) = delete;
  run_lock& operator=(const run_lock&) = delete;
  ~run_lock();

  struct process {
    int pid = 0;       // Zero unless it is known to be a process that this one can see.
    std::string host;  // Empty if it has not said.

    bool operator==(const process&) const = default;
    /// "process 12", or "a process on HOST".
    std::string text() const;
  };

  /// Who is running this directory.
  static std::optional<process> holder(const path& directory);

  static constexpr const char* file_name = ".lock";

private:
  descriptor file_;
};

}  // namespace troupe
