#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

struct pair_rows {
  std::string file;
  std::vector<std::string> sources;
  std::vector<std::string> targets;
  std::vector<std::int64_t> lines;
  std::string note;  // What the user should know of how it was read, if anything.
};

/// Each line is a source, a tab, and a target. `columns`, or else a header, may put `source` and `target` elsewhere.
/// Throws `input_error`, with the file's first faults.
pair_rows read_pairs(const std::string& file, bool with_targets, const std::vector<std::string>& columns);

}  // namespace troupe
