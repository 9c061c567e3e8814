// The safetensors format, plus a checksum in the metadata. It covers the whole file, with its own digits read as zeros.
#pragma once

#include <functional>
#include <map>

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/storage/element_type.hpp"

namespace troupe {

/// A kind of file that troupe writes. Its metadata has the version under `key`.
struct stored_format {
  const char* key;
  int version;

  std::pair<const std::string, std::string> entry() const { return {key, std::to_string(version)}; }
};

struct tensor_entry {
  std::string name;
  element_type type = element_type::f32;
  shape sizes;
  std::int64_t offset = 0;  // From the start of the data.
  std::int64_t bytes = 0;
};

struct tensor_index {
  std::vector<tensor_entry> tensors;
  std::map<std::string, std::string> metadata;

  /// Fills in offsets and sizes, widest elements first so that every tensor is aligned. Returns the data's size.
  std::int64_t lay_out();
};

/// Hands the data to its argument in pieces, in the order of the offsets.
using byte_producer = std::function<void(const std::function<void(std::string_view)>&)>;

struct file_summary {
  std::int64_t bytes = 0;
  std::string hash;  // The checksum in its metadata.
};

/// Writes and syncs the file that `open` gives for the checksum. `data` is called twice, because the checksum comes
/// before what it covers.
file_summary write_safetensors(const std::function<std::unique_ptr<writable_file>(const std::string& hash)>& open,
                               const tensor_index& index, const byte_producer& data);
file_summary write_safetensors(file_system& files, const path& file, const tensor_index& index,
                               const byte_producer& data);

/// Every failure, a missing file included, is a `damaged_file`.
class safetensors_reader {
public:
  safetensors_reader(file_system& files, path file);

  const path& file() const { return name_; }
  const tensor_index& index() const { return index_; }
  const tensor_entry* find(const std::string& name) const;

  /// Empty if it has none.
  std::string stored_checksum() const;
  /// Reads the whole file, and throws unless it has a checksum that matches.
  void verify() const;
  /// False if the file is not of this kind. Otherwise verifies it, and throws `input_error` for a later version.
  bool verify_as(const stored_format& format) const;

  void read(const tensor_entry& tensor, std::span<char> into) const;
  void stream(const tensor_entry& tensor, const std::function<void(std::string_view)>& sink) const;

private:
  [[noreturn]] void refuse(const std::string& cause) const;
  void read_header();
  void check_extents();
  void stream_range(std::int64_t offset, std::int64_t bytes, const std::function<void(std::string_view)>& sink) const;
  void read_range(std::int64_t offset, std::span<char> into) const;

  path name_;
  std::unique_ptr<readable_file> file_;
  std::string header_;  // With its length in front.
  tensor_index index_;
  std::map<std::string, std::size_t> positions_;
};

}  // namespace troupe
