#pragma once

#include <cstdlib>
#include <fstream>

#include "runtime/core/base/file_system.hpp"

namespace troupe::testing {

/// A real folder, for the readers of users' files. It goes when the test ends.
class scratch_folder {
public:
  scratch_folder() {
    std::string name = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot make " + name};
    folder_ = name;
  }
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  path write(const std::string& name, std::string_view contents) const {
    std::ofstream{folder_ / name, std::ios::binary} << contents;
    return folder_ / name;
  }

private:
  path folder_;
};

}  // namespace troupe::testing
