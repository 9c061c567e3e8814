#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Tells, without reading a journal, whether it has changed. That of a missing one is empty.
struct journal_stamp {
  std::string identity;  // Another run's differs, even in a file that has got the same number.
  std::int64_t bytes = 0;
  std::int64_t changed_ns = 0;

  static journal_stamp of(const path& directory);

  /// Whether it is that journal, with nothing but lines added.
  bool continues(const journal_stamp& earlier) const { return identity == earlier.identity && bytes >= earlier.bytes; }
  std::string text() const;
};

}  // namespace troupe
