#pragma once

#include <memory>
#include <span>

#include "runtime/core/base/file_system.hpp"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's.

namespace troupe {

/// One of the user's data files, read from start to end and unzipped on the way if need be. Throws `input_error`.
class input_file {
public:
  explicit input_file(path name);

  const path& name() const { return name_; }
  bool gzipped() const;
  /// On disk.
  std::int64_t size() const { return size_; }

  /// Less than asked for only at the end.
  std::size_t read(std::span<char> into);
  std::string read(std::size_t most);

private:
  path name_;
  std::int64_t size_ = 0;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

/// A checksum of what the file holds once it is unzipped.
std::string content_fingerprint(const path& file);

/// Changes whenever the file is written, and costs nothing to get.
std::string modification_stamp(const path& file);

}  // namespace troupe
