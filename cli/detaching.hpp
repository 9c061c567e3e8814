#pragma once

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// `--detach`: the run goes on in a child with a session of its own, and the command waits only for its checks.
class detachment {
public:
  /// Call before any thread starts. It returns only in the child. The parent shows what the child has printed, and
  /// exits with the child's status, or with 0 once the child calls `leave`.
  detachment();

  /// From here on, output goes to the end of `log`.
  void leave(const path& log);

private:
  descriptor to_parent_;
};

}  // namespace troupe
