#pragma once

#include <fstream>

#include "runtime/core/base/temporary_folder.hpp"

namespace troupe::testing {

/// A real folder, for the readers of users' files. It goes when the test ends.
class scratch_folder {
public:
  path write(const std::string& name, std::string_view contents) const {
    std::ofstream{folder_.get() / name, std::ios::binary} << contents;
    return folder_.get() / name;
  }

private:
  temporary_folder folder_;
};

}  // namespace troupe::testing
