// A path names whatever is there now. If a run's directory is deleted and another run takes its path, the first must
// not write there. So each of its processes reaches the directory through a descriptor, its anchor.
#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// `directory` is absolute. It counts as gone once its file `token` is no longer the one that it is now.
void anchor_directory(const path& directory, const char* token);

/// What to give the kernel for `target`. That is `target` itself, unless it is in the anchored directory.
path anchored(const path& target);

/// Throws `storage_error` if `target` is in the anchored directory, and that is gone.
void check_anchor(const path& target);

inline path anchored_to_change(const path& target) {
  check_anchor(target);
  return anchored(target);
}

[[noreturn]] void refuse_as_gone(const path& directory);

}  // namespace troupe
