#pragma once

#include <optional>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

struct decode_sample {
  std::int64_t row = 0;
  std::string reference;
  std::string prediction;
  std::string rest;             // What else a script's decoder wrote, as JSON.
  std::optional<bool> matches;  // None without a reference.
  std::optional<double> error;  // If both are numbers: prediction less reference. Of several, the mean distance.
  bool is_fractional = false;   // One of those numbers is no whole one, so they are hardly class labels.
};

/// The first rows of a decoder's file, with long texts cut short. Empty if the file is gone.
std::vector<decode_sample> read_decode_samples(const path& file, std::size_t most);

}  // namespace troupe
