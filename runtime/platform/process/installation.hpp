#pragma once

#include "messages/vocabulary.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// A file that was built or installed with this program: beside it in bin/, or in ../lib/troupe/.
inline path installed_file(const std::string& name) {
  const path bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return name.starts_with("lib") ? bin.parent_path() / "lib" / "troupe" / name : bin / name;
}

/// An installation from the wheel has none.
inline bool has_libtorch_worker() { return real_file_system().exists(installed_file("troupe-worker")); }

inline path worker_program(engine_kind engine) {
  return installed_file(engine == engine_kind::script ? "troupe-script-worker" : "troupe-worker");
}

}  // namespace troupe
