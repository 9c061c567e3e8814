#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

struct decode_sample {
  std::int64_t row = 0;
  std::string reference;
  std::string prediction;
};

/// The first rows of a decoder's file, with long texts cut short. Empty if the file is gone.
std::vector<decode_sample> read_decode_samples(const path& file, std::size_t most);

}  // namespace troupe
