#pragma once

#include "messages/vocabulary.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// A file that was built or installed with this program: beside it in bin/, or in ../lib/troupe/.
inline path installed_file(const std::string& name) {
  const path bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return name.starts_with("lib") ? bin.parent_path() / "lib" / "troupe" / name : bin / name;
}

/// The file that starts the Python package's own programs. In the wheel, this program is inside the package.
inline path package_bootstrap() {
  const std::string name = "_programs/bootstrap.py";
  const path around = installed_file("../" + name).lexically_normal();
  return real_file_system().exists(around) ? around
                                           : installed_file("../lib/troupe/python/troupe/" + name).lexically_normal();
}

/// For a task that names none.
inline std::string default_python() {
  if (const char* own = std::getenv("TROUPE_PYTHON")) return own;
  const path beside = installed_file("python3");
  return real_file_system().exists(beside) ? beside.string() : "python3";
}

/// An installation from the wheel has none.
inline bool has_libtorch_worker() { return real_file_system().exists(installed_file("troupe-worker")); }

inline path worker_program(engine_kind engine) {
  return installed_file(engine == engine_kind::script ? "troupe-script-worker" : "troupe-worker");
}

}  // namespace troupe
