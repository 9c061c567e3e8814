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

/// The same, and it also changes if the writer puts the old time back, as `cp -p` does. A rename changes it too.
struct write_stamp {
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;

  /// All zeros if there is no such file.
  static write_stamp of(const path& file);
  static write_stamp of(int open_file);

  std::string text() const;
  bool operator==(const write_stamp&) const = default;
};

}  // namespace troupe
