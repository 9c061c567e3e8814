#pragma once

#include <cstdlib>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// A new folder that only its owner can enter, and that goes with this object.
class temporary_folder {
public:
  temporary_folder() {
    std::string name = std::filesystem::temp_directory_path() / "troupe-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw storage_error{"cannot create " + name + ": " + error_text()};
    path_ = name;
  }
  temporary_folder(const temporary_folder&) = delete;
  temporary_folder& operator=(const temporary_folder&) = delete;

  ~temporary_folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const path& get() const { return path_; }

private:
  path path_;
};

}  // namespace troupe
