#pragma once

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/storage/element_type.hpp"

namespace troupe {

/// The numbers of an npy or IDX file, in row-major order and this machine's byte order.
class array {
public:
  /// A plain file that is already in that form is memory-mapped, so workers share it and it may exceed memory.
  /// Throws `input_error`.
  explicit array(const path& file);

  const path& file() const { return file_; }
  element_type type() const { return type_; }
  const shape& sizes() const { return sizes_; }
  shape row_shape() const { return {sizes_.begin() + 1, sizes_.end()}; }
  std::int64_t rows() const { return sizes_.front(); }
  std::int64_t row_size() const { return row_size_; }
  std::string_view bytes() const { return bytes_; }

  /// Whether `bytes` follows the file, which may then be written to.
  bool is_mapped() const { return static_cast<bool>(mapped_); }
  write_stamp stamp_when_mapped() const { return first_stamp_; }
  /// Of the file that is mapped, whatever has its name by now.
  write_stamp stamp() const { return write_stamp::of(mapped_.get()); }

  /// Writes `row_size` numbers. Number is float, double or std::int64_t.
  template <class Number>
  void copy_row(std::int64_t row, Number* into) const;
  /// The same for each of `rows` in turn, with uint8 scaled to [0, 1].
  void copy_scaled_rows(std::span<const std::int64_t> rows, float* into) const;

private:
  path file_;
  element_type type_ = element_type::u8;
  shape sizes_;
  std::int64_t row_size_ = 0;
  std::string_view bytes_;
  std::shared_ptr<char> memory_;
  descriptor mapped_;
  write_stamp first_stamp_;
};

}  // namespace troupe
