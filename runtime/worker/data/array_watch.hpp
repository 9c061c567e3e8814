#pragma once

#include "runtime/core/base/clock.hpp"
#include "runtime/worker/data/data_source.hpp"

namespace troupe {

/// A mapped array shows whatever is written to its file. This keeps a job from using rows that the run did not begin
/// with, for the price of an `fstat` while nobody writes.
class array_watch {
public:
  /// Without the source's `fingerprint`, any write counts as a change.
  array_watch(const data_source& source, std::string fingerprint);

  /// Throws `input_error`. Call it before reading rows, since a file that is cut short cannot be read, and after.
  void check(instant now = std::chrono::steady_clock::now());

private:
  struct watched {
    const array* numbers;
    write_stamp trusted;
    write_stamp seen;
    instant seen_at;
  };

  const data_source& source_;
  std::string fingerprint_;
  std::vector<watched> arrays_;
};

}  // namespace troupe
